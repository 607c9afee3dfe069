"""A reply as it arrives."""

import asyncio
import zlib
from collections.abc import Callable

from outrider.engines.remote.failure import Failure, Kind, cut_off

_MOST_INFLATED = 2**18  # bytes from one read, so that a small compressed reply cannot fill the memory
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Response:
    def __init__(self, resume: Callable[[], None], abort: Callable[[], None]) -> None:
        self.status = 0  # until the headers are whole
        self.headers: dict[str, str] = {}  # by lower-case name
        self.arrived = False  # all of it
        self.buffered = 0
        self._resume = resume
        self._abort = abort
        self._pieces: list[bytes] = []
        self._failure: Failure | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._inflater: zlib._Decompress | None = None

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()

    async def begin(self) -> None:
        while not self.status:
            await self._more()
        if (encoding := self.headers.get("content-encoding", "identity").lower()) in ("gzip", "deflate"):
            self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        elif encoding != "identity":
            raise Failure(Kind.UNUSABLE, f"its reply has the unknown encoding {encoding[:20]!r}")

    async def read(self) -> bytes:
        """The next piece of the body, or nothing at its end. What came before a fault is given first."""
        if not (inflater := self._inflater):
            return await self._read_raw()
        try:
            while not (data := inflater.decompress(inflater.unconsumed_tail, _MOST_INFLATED)):
                if inflater.eof:
                    return b""
                if not (raw := await self._read_raw()):
                    raise cut_off()
                if data := inflater.decompress(raw, _MOST_INFLATED):
                    break
        except zlib.error:
            raise Failure(Kind.FAULT, "its reply is not the gzip that it claims to be") from None
        return data

    def close(self) -> None:
        """Before the end, this drops the connection, which stops the upstream's work."""
        if not self.arrived:
            self._abort()

    def feed(self, data: bytes) -> None:
        self._pieces.append(data)
        self.buffered += len(data)

    def wake(self, failure: Failure | None = None) -> None:
        self._failure = self._failure or failure
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def _read_raw(self) -> bytes:
        while not (self._pieces or self.arrived):
            await self._more()
        data, self._pieces, self.buffered = b"".join(self._pieces), [], 0
        if not self.arrived:
            self._resume()
        return data

    def _more(self) -> asyncio.Future[None]:
        if self._failure:
            raise self._failure
        self._waiter = asyncio.get_running_loop().create_future()
        return self._waiter
