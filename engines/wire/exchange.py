"""One HTTP request, and its reply."""

import asyncio
import hmac
import random
from math import ceil
from time import perf_counter
from typing import Any

import msgspec
from aiohttp import web

from outrider.engines.wire.body import Body
from outrider.engines.wire.errors import ApiError

_SLOWEST_UPLOAD = 4096  # bytes a second
_STREAM_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}


class Limits(msgspec.Struct, frozen=True):
    body_bytes: int = 32 * 2**20
    header_seconds: float = 10.0


class Exchange:
    def __init__(self, request: web.BaseRequest, limits: Limits) -> None:
        self.request = request
        self.started = perf_counter()
        self.id = f"req_{random.getrandbits(96):024x}"
        self.headers = {"x-request-id": self.id}  # the reply has these whatever becomes of it
        self._limits = limits
        if "anthropic-version" in request.headers:
            self.headers["request-id"] = self.id  # where its SDK looks

    @property
    def is_anthropic(self) -> bool:
        path = self.request.path
        return path.startswith("/v1/messages") or (
            path.startswith("/v1/models") and "anthropic-version" in self.request.headers
        )

    async def body(self) -> Body:
        return Body.parse(await self.data())

    async def data(self) -> bytes:
        self._check_size(self.request.content_length or 0)
        try:
            content = self.request.content
            data = content.read_nowait()
            if not content.at_eof():
                data = await self._rest(bytearray(data))
        except web.RequestPayloadError:
            raise ApiError(400, "The request body does not match its transfer or content encoding.") from None
        except TimeoutError:
            raise ApiError(408, "The request body arrived too slowly.", code="request_timeout") from None
        self._check_size(len(data))
        return data

    async def _rest(self, data: bytearray) -> bytes:
        if self.request.headers.get("expect", "").lower() == "100-continue" and self.request.transport:
            self.request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while not self.request.content.at_eof():
            ahead = len(data) / _SLOWEST_UPLOAD - (perf_counter() - self.started)
            async with asyncio.timeout(self._limits.header_seconds + min(0, ahead)):
                data += await self.request.content.readany()
            self._check_size(len(data))
        return bytes(data)

    def _check_size(self, size: int) -> None:
        if size > self._limits.body_bytes:
            message = f"The request body is over the limit of {self._limits.body_bytes} bytes."
            raise ApiError(413, message, code="request_too_large")

    def keys(self) -> list[str]:
        """Those that the client sent. Some send a real one beside a placeholder."""
        headers = self.request.headers
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        sent = (bearer.strip() if scheme.lower() == "bearer" else None, headers.get("x-api-key"))
        return [key for key in sent if key]

    def require_key(self, key: str | None) -> None:
        if key and not any(
            hmac.compare_digest(sent.encode(errors="replace"), key.encode()) for sent in self.keys()
        ):
            raise self.wrong_key()

    def wrong_key(self) -> ApiError:
        self.headers["www-authenticate"] = "Bearer"
        message = (
            f"The API key is {'wrong' if self.keys() else 'missing'}. Send it as 'Authorization: Bearer KEY'."
        )
        return ApiError(401, message, code="invalid_api_key")

    def reply(self, body: bytes, status: int = 200, content_type: str = "application/json") -> web.Response:
        return web.Response(body=body, status=status, headers={"content-type": content_type, **self.headers})

    def json(self, value: Any, status: int = 200) -> web.Response:
        return self.reply(msgspec.json.encode(value), status)

    def refuse(self, error: ApiError) -> web.Response:
        if error.retry_after is not None:
            self.headers["retry-after"] = str(ceil(error.retry_after))
        elif error.status == 429:
            self.headers["x-should-retry"] = "false"
        response = self.reply(error.body(anthropic=self.is_anthropic), error.status)
        if error.status == 408:
            response.force_close()
        return response

    async def stream(
        self, status: int = 200, headers: dict[str, str] = _STREAM_HEADERS
    ) -> web.StreamResponse:
        """Starts a reply in pieces: by default, of server-sent events."""
        response = web.StreamResponse(status=status, headers=headers | self.headers)
        await response.prepare(self.request)
        return response

    def cut_if_begun(self) -> None:
        """Drops the connection, so that a reply which has begun cannot pass for whole."""
        if self.request.writer.output_size and (transport := self.request.transport):
            transport.abort()
