"""Reads an upstream's reply, up to a limit. Whatever is wrong with it becomes a Failure."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import msgspec
from msgspec import Raw

from outrider.engines.remote.dialects.interface import Dialect
from outrider.engines.remote.failure import Failure, Kind, cut_off
from outrider.engines.remote.http.response import Response
from outrider.engines.wire.apis.interface import Call
from outrider.engines.wire.body import NULL, decode_mended
from outrider.engines.wire.chat import Json, Usage

# What reading a reply raises when it has the wrong shape.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
BROKEN_OFF = ("error", "abort")  # finish reasons


class _End(msgspec.Struct):
    finish_reason: str | None = None


_ENDS = msgspec.json.Decoder(list[_End])
_FIELDS = msgspec.json.Decoder(dict[str, Raw])
_LINGER_SECONDS = 1.0
_lingering: set[asyncio.Task[None]] = set()  # the event loop keeps no hold on a task


class Reply:
    """Use it in `with`: leaving early closes the connection, which stops the upstream's work."""

    def __init__(self, response: Response, limit: int, redact: Callable[[bytes], bytes]) -> None:
        self.response = response
        self.redact = redact
        self._limit = limit

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *more: object) -> None:
        if error or self.response.arrived:
            self.response.close()
        else:  # only its last bytes are due, and reading them keeps the connection for the next call
            _lingering.add(task := asyncio.create_task(self._linger()))
            task.add_done_callback(_lingering.discard)

    async def _linger(self) -> None:
        with suppress(Failure, TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while await self.response.read():
                    pass
        self.response.close()

    async def data(self) -> bytes:
        pieces, size = [], 0
        while piece := await self.response.read():
            pieces.append(piece)
            self.check_size(size := size + len(piece))
        return b"".join(pieces)

    def check_size(self, size: int) -> None:
        if size > self._limit:
            raise Failure(Kind.UNUSABLE, f"its reply is over the limit of {self._limit} bytes")


class ModelReply(Reply):
    """The reply to a call that the gateway understands."""

    def __init__(
        self,
        response: Response,
        limit: int,
        redact: Callable[[bytes], bytes],
        call: Call,
        dialect: Dialect,
    ) -> None:
        super().__init__(response, limit, redact)
        self.dialect = dialect
        self.native = dialect.path == call.api.path
        self._same_errors = dialect.anthropic == call.api.anthropic

    async def whole(self) -> tuple[bytes, Json | None]:
        """Its bytes, once they are known to hold an answer, and its usage in the chat form."""
        data = await self.data()
        try:
            fields, data = decode_mended(_FIELDS, data)
            if fields.get(self.dialect.answer_key, NULL) == NULL or fields.get("error", NULL) != NULL:
                raise self.failure(data)
            if "choices" in fields:
                ends = [choice.finish_reason for choice in _ENDS.decode(fields["choices"])]
                if not ends or any(end in BROKEN_OFF for end in ends):
                    raise cut_off()
            usage = msgspec.json.decode(fields.get("usage", NULL))
            return data, checked(self.dialect.usage(usage)) if usage else None
        except MALFORMED as error:
            raise malformed(error) from None

    def failure(self, data: bytes) -> Failure:
        status, headers = self.response.status, self.response.headers
        return Failure.of_reply(status, self.redact(data), headers, same_shape=self._same_errors)


def malformed(error: BaseException) -> Failure:
    return Failure(Kind.FAULT, f"its reply is malformed: {type(error).__name__}: {str(error)[:200]}")


def checked(usage: Json) -> Json:
    """Raises now if the usage has the wrong shape."""
    if not all(0 <= count < 2**32 for count in msgspec.structs.astuple(Usage.of(usage))):
        raise ValueError("a count of tokens is out of range")
    return usage
