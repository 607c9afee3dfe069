"""A JSON request body, decoded a field at a time. What nobody reads is relayed byte for byte."""

import re
from array import array
from functools import cache
from itertools import accumulate
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from outrider.engines.wire.errors import ApiError

T = TypeVar("T")

MAX_DEPTH = 128
NULL = Raw(b"null")

_BAD = "invalid_json"
_decoder = cache(msgspec.json.Decoder)
_FIELDS = msgspec.json.Decoder(dict[str, Raw])
_ESCAPES = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


class Body:
    def __init__(self, fields: dict[str, Raw]) -> None:
        self.fields = fields

    @classmethod
    def of(cls, values: dict[str, Any]) -> "Body":
        return cls(_FIELDS.decode(msgspec.json.encode(values)))

    @classmethod
    def parse(cls, data: bytes) -> "Body":
        if _is_too_deep(data):
            raise ApiError(
                400, f"The request body is nested too deeply. The limit is {MAX_DEPTH} levels.", code=_BAD
            )
        try:
            if not data.isascii():
                data.decode()  # Raw would let broken UTF-8 through
            return cls(decode_mended(_FIELDS, data.removeprefix(b"\xef\xbb\xbf"))[0])
        except msgspec.ValidationError as error:
            raise ApiError(400, f"The request body must be a JSON object. {error}.", code=_BAD) from None
        except (ValueError, RecursionError) as error:
            raise ApiError(400, f"The request body is not valid JSON: {error}.", code=_BAD) from None

    def get(self, key: str, kind: Any, default: Any = None) -> Any:
        """A field as the type `kind`. A null is as good as no field."""
        if (raw := self.fields.get(key)) is None or raw == NULL:
            return default
        try:
            return _decoder(kind).decode(raw)
        except ValueError as error:
            cause = str(error).replace("`$", f"`{key}")
            raise ApiError(400, f"Invalid '{key}': {cause}.", code="invalid_value", param=key) from None

    def require(self, key: str, kind: Any) -> Any:
        if (value := self.get(key, kind)) is None:
            raise ApiError(400, f"Missing required parameter: '{key}'.", code="missing_parameter", param=key)
        return value

    def without(self, *keys: str) -> dict[str, Any]:
        return {key: raw for key, raw in self.fields.items() if key not in keys}


def decode_mended(decoder: msgspec.json.Decoder[T], data: bytes) -> tuple[T, bytes]:
    """Half of a surrogate pair, as JavaScript leaves of a cut emoji, is replaced. msgspec would refuse it."""
    try:
        return decoder.decode(data), data
    except msgspec.DecodeError:
        data = _ESCAPES.sub(lambda found: rb"\ufffd" if found[1] else found[0], data)
        return decoder.decode(data), data


def _is_too_deep(data: bytes) -> bool:
    if len(data) - len(data.replace(b"[", b"").replace(b"{", b"")) <= MAX_DEPTH:  # faster than `count`
        return False
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_STEPS, _NOT_STRUCTURE)
    outside_strings = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    return any(map(MAX_DEPTH.__lt__, accumulate(array("b", outside_strings))))
