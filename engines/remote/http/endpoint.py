"""One address of an engine, remote or our own, with its idle connections."""

import asyncio
from collections import deque
from time import monotonic
from urllib.parse import urlencode

from yarl import URL

from outrider.engines.remote.http.connection import Connection
from outrider.engines.remote.http.dialing import Dialer, request_head
from outrider.engines.remote.http.response import Response
from outrider.engines.wire.options import RemoteModel

_IDLE_SECONDS = 30.0

WORKER = RemoteModel(url="http://worker/v1", features=[])


class Endpoint:
    """It sends the model's own credentials. It keeps no cookies, and follows no redirect."""

    def __init__(
        self, url: str, model: RemoteModel, *, ip: str | None = None, socket: str | None = None
    ) -> None:
        base = URL(url)
        if model.api == "anthropic" and base.path == "/":  # its SDKs' base URL has no /v1
            base /= "v1"
        self.name = str(base.with_host(ip) if ip else base).rstrip("/")
        self._dialer = Dialer(base, model.ca_file, ip, socket)
        forwarding = self._dialer.forwarding
        self._prefix = base.raw_path.rstrip("/") if forwarding is None else self.name
        self._query = urlencode(model.query)
        usual = {
            "host": base.host_port_subcomponent or "",
            "user-agent": "outrider",
            "accept-encoding": "gzip",
        }
        own = {name.lower(): value.strip() for name, value in model.headers.items()}
        self._headers = usual | (forwarding or {}) | _credentials(model) | own
        self._idle: deque[tuple[Connection, float]] = deque()
        self._sweep: asyncio.TimerHandle | None = None

    async def send(
        self, method: str, path: str, data: bytes = b"", headers: dict[str, str] | None = None
    ) -> Response:
        """`path` is below the base URL, already percent-encoded, and may have a query."""
        query = self._query and ("&" if "?" in path else "?") + self._query
        length = {"content-length": str(len(data))} if data or method != "GET" else {}
        head = request_head(method, f"{self._prefix}/{path}{query}", (headers or {}) | self._headers | length)
        if not (connection := self._reuse()):
            await self._dialer.dial(connection := Connection(self._keep))
        response = connection.send(head + data, bodiless=method == "HEAD")
        try:
            await response.begin()
        except BaseException:
            response.close()
            raise
        if method == "HEAD":
            connection.transport.close()
        return response

    async def fetch(self, path: str, limit: int = 2**24) -> tuple[int, bytes]:
        """The status and body of a GET."""
        response, body = await self.send("GET", path), bytearray()
        try:
            while len(body) < limit and (piece := await response.read()):
                body += piece
        finally:
            response.close()
        return response.status, bytes(body)

    def _reuse(self) -> Connection | None:
        while self._idle:
            connection, _ = self._idle.pop()  # the latest, so that the others can age out
            if not connection.transport.is_closing():
                return connection
        return None

    def _keep(self, connection: Connection) -> None:
        self._idle.append((connection, monotonic()))
        self._sweep = self._sweep or asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._close_old)

    def _close_old(self) -> None:
        while self._idle and self._idle[0][1] < monotonic() - _IDLE_SECONDS / 2:
            self._idle.popleft()[0].transport.close()
        self._sweep = (
            asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._close_old) if self._idle else None
        )


def _credentials(model: RemoteModel) -> dict[str, str]:
    key = model.api_key and model.api_key.strip()
    if model.api == "anthropic":
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
    return {"authorization": f"Bearer {key}"} if key else {}
