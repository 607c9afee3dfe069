"""Opens a connection: straight, through a proxy, or to a Unix socket."""

import asyncio
import os
import ssl
from base64 import b64encode
from functools import cache
from urllib import request as environment

from yarl import URL

from outrider.engines.remote.failure import Failure, Kind
from outrider.engines.remote.http.connection import Connection
from outrider.engines.wire.errors import SetupError

_CONNECT_SECONDS = 10


class Dialer:
    def __init__(
        self, url: URL, ca_file: str | None = None, ip: str | None = None, socket: str | None = None
    ) -> None:
        self._url = url
        self._host = ip or url.raw_host or ""
        self._socket = socket
        self._tls = _trust(ca_file) if url.scheme == "https" else None
        self._proxy = None if socket else _proxy_for(url)

    @property
    def forwarding(self) -> dict[str, str] | None:
        """If a proxy reads the requests themselves, as it does plain HTTP: the headers that it needs."""
        return _proxy_login(self._proxy) if self._proxy and not self._tls else None

    async def dial(self, connection: Connection) -> None:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                await self._dial(connection)
        except ssl.SSLCertVerificationError as error:
            advice = "If its authority is private, set ca_file"
            raise Failure(Kind.UNREACHABLE, f"cannot connect: {error.verify_message}. {advice}") from None
        except OSError as error:
            cause = (
                os.strerror(error.errno)
                if type(error) is ConnectionRefusedError and error.errno
                else error.strerror
            )
            raise Failure(Kind.UNREACHABLE, f"cannot connect: {cause or type(error).__name__}") from None

    async def _dial(self, connection: Connection) -> None:
        loop, name = asyncio.get_running_loop(), self._url.raw_host if self._tls else None
        if self._socket:
            await loop.create_unix_connection(lambda: connection, self._socket)
        elif not self._proxy:
            await loop.create_connection(
                lambda: connection, self._host, self._url.port or 0, ssl=self._tls, server_hostname=name
            )
        elif not self._tls:
            await _reach(self._proxy, connection)
        else:
            plain = await self._tunnel(self._proxy)
            secured = await loop.start_tls(plain, connection, self._tls, server_hostname=name)
            assert secured
            connection.connection_made(secured)

    async def _tunnel(self, proxy: URL) -> asyncio.Transport:
        await _reach(proxy, talk := Connection(lambda _: None))
        target = f"[{self._host}]:{self._url.port}" if ":" in self._host else f"{self._host}:{self._url.port}"
        try:
            response = talk.send(
                request_head("CONNECT", target, {"host": target} | _proxy_login(proxy)), bodiless=True
            )
            await response.begin()
            if response.status != 200:
                raise Failure(Kind.UNREACHABLE, f"cannot connect: the proxy answered {response.status}")
        except BaseException:
            talk.transport.abort()
            raise
        return talk.transport


def request_head(method: str, target: str, headers: dict[str, str]) -> bytes:
    lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
    return f"{method} {target} HTTP/1.1\r\n{lines}\r\n".encode(errors="surrogateescape")


async def _reach(proxy: URL, connection: Connection) -> None:
    tls = _trust(None) if proxy.scheme == "https" else None
    await asyncio.get_running_loop().create_connection(
        lambda: connection, proxy.raw_host or "", proxy.port or 0, ssl=tls
    )


@cache
def _trust(ca_file: str | None) -> ssl.SSLContext:
    """The system's authorities, which SSL_CERT_FILE replaces, and those of one more file."""
    context = ssl.create_default_context()
    if extra := ca_file or os.environ.get("REQUESTS_CA_BUNDLE"):
        try:
            context.load_verify_locations(extra)
        except OSError as error:
            raise SetupError(f"cannot read certificates from {extra}: {error.strerror}") from None
    return context


def _proxy_for(url: URL) -> URL | None:
    proxies = environment.getproxies()
    if not (setting := proxies.get(url.scheme)) or environment.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    try:
        proxy = URL(setting if "://" in setting else f"http://{setting}")
    except ValueError:
        proxy = URL()
    if proxy.scheme not in ("http", "https") or not proxy.host:
        raise SetupError(
            f"{url.scheme.upper()}_PROXY is not an HTTP proxy. Write one such as http://proxy:3128."
        )
    return proxy


def _proxy_login(proxy: URL) -> dict[str, str]:
    login = b64encode(f"{proxy.user}:{proxy.password or ''}".encode()).decode()
    return {"proxy-authorization": f"Basic {login}"} if proxy.user else {}
