"""The HTTP server of a gateway or a worker: its socket, its connections, and how it stops."""

import asyncio
import errno
import signal
import socket
import ssl
from collections.abc import Awaitable
from ipaddress import ip_address
from pathlib import Path
from time import monotonic
from typing import Any

from aiohttp import web

from outrider.engines.wire.errors import ApiError, SetupError
from outrider.engines.wire.exchange import Exchange, Limits
from outrider.engines.wire.site import Handler

_BACKLOG = 4096
_IDLE_SECONDS = 650  # longer than a load balancer's own, so that it closes first
_READ_BUFFER = 2**16


def listen(host: str, port: int) -> socket.socket:
    """Binds before anything slow is done, so that a taken port shows at once."""
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        return socket.create_server(address, family=family, backlog=_BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SetupError(
                f"port {port} on {host} is already in use. Choose another with --port."
            ) from None
        raise SetupError(f"cannot listen on {host}, port {port}: {error.strerror}") from None


def listen_privately(path: str) -> socket.socket:
    Path(path).unlink(missing_ok=True)  # left by a process that was killed
    return socket.create_server(path, family=socket.AF_UNIX, backlog=_BACKLOG)


def is_loopback(listener: socket.socket) -> bool:
    return ip_address(listener.getsockname()[0]).is_loopback


def url_of(listener: socket.socket, scheme: str = "http") -> str:
    host, port = listener.getsockname()[:2]
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


class _Connection(web.RequestHandler):
    """aiohttp would wait for ever for a request's headers, and would log a broken request's bytes."""

    __slots__ = ("busy", "headers_since")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.busy = False
        self.headers_since: float | None = monotonic()
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if data and not self.busy and self.headers_since is None:
            self.headers_since = monotonic()
        super().data_received(data)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: Any = None,
    ) -> web.StreamResponse:
        if status != 400:
            return super().handle_error(request, status, exc, message)
        error = ApiError(
            400, f"The request is not valid HTTP, or its headers are too long ({type(exc).__name__})."
        )
        response = Exchange(request, Limits()).refuse(error)
        response.force_close()
        return response

    @property
    def is_idle(self) -> bool:
        unsent = self.transport and self.transport.get_write_buffer_size()
        arriving = self.headers_since is not None and monotonic() - self.headers_since < 1
        return not (self.busy or unsent or arriving)

    def time_out(self) -> None:
        body = ApiError(408, "The request's headers arrived too slowly.", code="request_timeout").body()
        head = b"HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Type: application/json\r\n"
        if self.transport:
            self.transport.write(b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body))
        self.force_close()


class Server:
    """Serves inside `async with`. Leaving it cancels the requests that `drain` has not seen out."""

    def __init__(
        self,
        site: Handler,
        listener: socket.socket,
        limits: Limits | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._site = site
        self._listener = listener
        self._tls = tls
        self._limits = limits or Limits()
        self._draining = False
        self._running: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> "Server":
        loop = asyncio.get_running_loop()
        self._http = http = web.Server(self._handle, handler_cancellation=True)
        options: dict[str, Any] = {
            "access_log": None,
            "keepalive_timeout": _IDLE_SECONDS,
            "read_bufsize": _READ_BUFFER,
        }
        create: Any = (
            loop.create_unix_server if self._listener.family == socket.AF_UNIX else loop.create_server
        )
        self._accepting = await create(
            lambda: _Connection(http, loop=loop, **options),
            sock=self._listener,
            backlog=_BACKLOG,
            ssl=self._tls,
            ssl_handshake_timeout=self._limits.header_seconds if self._tls else None,
        )
        self._sweeping = asyncio.create_task(self._time_out_slow_headers())
        return self

    async def drain(self, seconds: float) -> None:
        """Takes no new request, and waits for the running ones, and for their last bytes to leave."""
        self._accepting.close()
        deadline = monotonic() + seconds
        self._draining = True
        while monotonic() < deadline and self._connections():
            for connection in self._connections():
                if connection.is_idle:
                    connection.force_close()
            await asyncio.sleep(0.05)

    async def __aexit__(self, *error: object) -> None:
        self._accepting.close()
        self._sweeping.cancel()
        for task in self._running:
            task.cancel()
        await self._http.shutdown(timeout=0.5)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection, task = request.protocol, request.task
        assert isinstance(connection, _Connection)
        connection.busy, connection.headers_since = True, None
        self._running.add(task)
        try:
            response = await self._site(Exchange(request, self._limits))
            if self._draining:
                response.force_close()
            return response
        finally:
            connection.busy = False
            self._running.discard(task)

    def _connections(self) -> list[_Connection]:
        return [each for each in self._http.connections if isinstance(each, _Connection)]

    async def _time_out_slow_headers(self) -> None:
        while True:
            await asyncio.sleep(min(1, self._limits.header_seconds / 4))
            too_old = monotonic() - self._limits.header_seconds
            for connection in self._connections():
                if connection.headers_since is not None and connection.headers_since < too_old:
                    connection.time_out()


async def until_signalled(work: Awaitable[None], draining: asyncio.Event) -> None:
    """Runs `work`. SIGTERM sets `draining`. Ctrl-C, SIGHUP or a second SIGTERM cancels the work."""
    task, loop = asyncio.ensure_future(work), asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, lambda: task.cancel() if draining.is_set() else draining.set())
    loop.add_signal_handler(signal.SIGINT, task.cancel)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        loop.add_signal_handler(signal.SIGHUP, task.cancel)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
