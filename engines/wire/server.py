"""What the gateway's and the worker's HTTP servers share: a socket, a table of paths, and errors."""

import asyncio
import errno
import hmac
import random
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from time import perf_counter
from typing import Any

import msgspec
import structlog
from aiohttp import web

from outrider.engines.wire.body import Body
from outrider.engines.wire.errors import ApiError, SetupError

log = structlog.get_logger()

MAX_BODY = 32 * 2**20


class Exchange:
    """One request, and the headers that its reply will have whatever becomes of it."""

    def __init__(self, request: web.BaseRequest) -> None:
        self.request = request
        self.started = perf_counter()
        self.id = f"req_{random.getrandbits(96):024x}"
        self.headers = {"x-request-id": self.id}

    async def body(self) -> Body:
        if (self.request.content_length or 0) > MAX_BODY:
            raise _too_large()
        if self.request.headers.get("expect", "").lower() == "100-continue":
            await self.request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        data = bytearray()
        try:
            while not self.request.content.at_eof():
                data += await self.request.content.readany()
                if len(data) > MAX_BODY:
                    raise _too_large()
        except web.RequestPayloadError:
            raise ApiError(400, "The request body does not match its transfer or content encoding.") from None
        return Body(bytes(data))

    def require_key(self, key: str | None) -> None:
        headers = self.request.headers
        given = headers.get("x-api-key") or headers.get("authorization", "").partition(" ")[2].strip()
        if key and not hmac.compare_digest(given.encode(errors="replace"), key.encode()):
            message = "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'."
            raise ApiError(401, message, code="invalid_api_key")

    def reply(self, body: bytes, status: int = 200, content_type: str = "application/json") -> web.Response:
        return web.Response(body=body, status=status, headers={"content-type": content_type, **self.headers})

    def json(self, value: Any, status: int = 200) -> web.Response:
        return self.reply(msgspec.json.encode(value), status)

    def refuse(self, error: ApiError) -> web.Response:
        if error.retry_after is not None:
            self.headers["retry-after"] = str(error.retry_after)
        return self.reply(error.body(), error.status)

    async def event_stream(self) -> web.StreamResponse:
        unbuffered = {"cache-control": "no-cache", "x-accel-buffering": "no"}
        response = web.StreamResponse(
            headers={"content-type": "text/event-stream", **unbuffered, **self.headers}
        )
        await response.prepare(self.request)
        return response


Handler = Callable[[Exchange], Awaitable[web.StreamResponse]]


class Site:
    """Keys are like "POST /v1/chat/completions". One that ends in a slash also takes the paths below it."""

    def __init__(self, handlers: Mapping[str, Handler]) -> None:
        self._handlers = handlers

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        exchange = Exchange(request)
        try:
            return await self._find(exchange)(exchange)
        except ApiError as error:
            return exchange.refuse(error)
        except ConnectionResetError:
            return exchange.reply(b"", 499)  # the client left, so nobody reads this
        except Exception:
            log.exception("a request failed", id=exchange.id)
            if request.writer.output_size:
                raise  # aiohttp then drops the connection, so the reply cannot pass for whole
            return exchange.refuse(
                ApiError(500, f"Internal error. The log has the cause, under {exchange.id}.")
            )

    def _find(self, exchange: Exchange) -> Handler:
        method, path = exchange.request.method.replace("HEAD", "GET"), exchange.request.path
        if handler := self._handlers.get(wanted := f"{method} {path}"):
            return handler
        for key, handler in self._handlers.items():
            if key.endswith("/") and wanted.startswith(key):
                return handler
        if allowed := [key.split()[0] for key in self._handlers if key.split()[1] == path]:
            exchange.headers["allow"] = ", ".join(allowed)
            raise ApiError(405, f"{path} takes {' or '.join(allowed)}, not {method}.")
        hint = " The base URL must end in /v1." if f"{method} /v1{path}" in self._handlers else ""
        raise ApiError(404, f"Unknown path: {method} {path[:200]!a}.{hint}", code="unknown_url")


def listen(host: str, port: int) -> socket.socket:
    """Binds before anything slow is done, so that a taken port shows at once."""
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        return socket.create_server(address, family=family, backlog=4096)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SetupError(
                f"port {port} on {host} is already in use. Choose another with --port."
            ) from None
        raise SetupError(f"cannot listen on {host}, port {port}: {error.strerror}") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@asynccontextmanager
async def serving(site: Site, listener: socket.socket) -> AsyncIterator[None]:
    server = web.Server(site, handler_cancellation=True, access_log=None)
    runner = web.ServerRunner(server, shutdown_timeout=0.5)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, backlog=4096).start()
        yield
    finally:
        await runner.cleanup()


async def until_signalled(work: Awaitable[None]) -> None:
    """Runs `work` until it ends, or Ctrl-C, SIGTERM or SIGHUP cancels it."""
    task = asyncio.ensure_future(work)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()


def _too_large() -> ApiError:
    return ApiError(413, f"The request body is over the limit of {MAX_BODY} bytes.", code="request_too_large")
