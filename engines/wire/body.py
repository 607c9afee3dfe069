"""A JSON request body, decoded a field at a time. What nobody reads is relayed byte for byte."""

from functools import cache
from typing import Any

import msgspec
from msgspec import Raw

from outrider.engines.wire.errors import ApiError

_FIELDS = msgspec.json.Decoder(dict[str, Raw])


class Body:
    def __init__(self, data: bytes) -> None:
        try:
            if not data.isascii():
                data.decode()  # Raw would let broken UTF-8 through
            self.fields = _FIELDS.decode(data.removeprefix(b"\xef\xbb\xbf"))
        except msgspec.ValidationError as error:
            raise ApiError(400, f"The request body must be a JSON object. {error}.") from None
        except (ValueError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise ApiError(400, f"The request body is not valid JSON: {cause}.") from None

    def get(self, key: str, kind: Any, default: Any = None) -> Any:
        """A field as the type `kind`. A null is as good as no field."""
        if (raw := self.fields.get(key)) is None or raw == _NULL:
            return default
        try:
            return _decoder(kind).decode(raw)
        except (ValueError, RecursionError) as error:
            cause = str(error).replace("`$", f"`{key}")
            raise ApiError(400, f"Invalid '{key}': {cause}.", code="invalid_value", param=key) from None

    def require(self, key: str, kind: Any) -> Any:
        if (value := self.get(key, kind)) is None:
            raise ApiError(400, f"Missing required parameter: '{key}'.", code="missing_parameter", param=key)
        return value

    def encode(self, changes: dict[str, Any]) -> bytes:
        return msgspec.json.encode(self.fields | changes)


_NULL = Raw(b"null")
_decoder = cache(msgspec.json.Decoder)
