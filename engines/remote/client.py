"""HTTP to one address of an engine, remote or our own."""

import os
import ssl
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
from yarl import URL

from outrider.engines.remote.failure import Failure, Kind
from outrider.engines.wire.errors import SetupError
from outrider.engines.wire.options import RemoteModel

_CONNECT_SECONDS = 10
_READ_BUFFER = 2**16


def open_session(socket: str | None = None) -> aiohttp.ClientSession:
    """With none of aiohttp's caps on connections or time, and no cookie jar for clients to share."""
    return aiohttp.ClientSession(
        connector=aiohttp.UnixConnector(socket, limit=0) if socket else aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        read_bufsize=_READ_BUFFER,
        headers={"user-agent": "outrider"},
    )


class Endpoint:
    """It sends the model's own credentials, and follows no redirect, which could carry them elsewhere."""

    def __init__(
        self, session: aiohttp.ClientSession, url: str, model: RemoteModel, ip: str | None = None
    ) -> None:
        base = URL(url.rstrip("/"))
        if model.api == "anthropic" and base.path == "/":  # its SDKs' base URL has no /v1
            base /= "v1"
        self._session = session
        self._query = model.query
        self._headers = _credentials(model) | {
            name.lower(): value.strip() for name, value in model.headers.items()
        }
        self._options: dict[str, Any] = {"allow_redirects": False}
        if isinstance(session.connector, aiohttp.TCPConnector):
            self._options |= {
                "proxy": _proxy(base),
                "ssl": trust(model.ca_file) if base.scheme == "https" else True,
            }
        if ip:
            self._headers.setdefault("host", base.host_port_subcomponent or "")
            self._options["server_hostname"] = base.host if base.scheme == "https" else None
        self._base = base.with_host(ip) if ip else base
        self.name = str(self._base)
        self._url = lru_cache(16)(self._join)

    async def send(
        self, method: str, path: str, data: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> aiohttp.ClientResponse:
        """`path` is below the base URL, already percent-encoded, and may have a query."""
        merged = {**headers, **self._headers} if headers else self._headers
        try:
            return await self._session.request(
                method, self._url(path), data=data, headers=merged, **self._options
            )
        except (
            aiohttp.ClientConnectorError,
            aiohttp.ConnectionTimeoutError,
            aiohttp.ClientHttpProxyError,
        ) as error:
            raise Failure(Kind.UNREACHABLE, f"cannot connect: {_cause(error)}") from None
        except (aiohttp.ClientError, OSError) as error:
            raise Failure(Kind.FAULT, f"no reply: {_cause(error)}") from None

    def _join(self, path: str) -> URL:
        url = URL(f"{self._base.with_query(None)}".rstrip("/") + f"/{path}", encoded=True)
        return url.update_query(self._query) if self._query else url


@cache
def trust(ca_file: str | None) -> ssl.SSLContext:
    """The system's authorities, which SSL_CERT_FILE replaces, and those of one more file."""
    context = ssl.create_default_context()
    if extra := ca_file or os.environ.get("REQUESTS_CA_BUNDLE"):
        try:
            context.load_verify_locations(extra)
        except OSError as error:
            raise SetupError(f"cannot read certificates from {extra}: {error.strerror}") from None
    return context


def _credentials(model: RemoteModel) -> dict[str, str]:
    key = model.api_key and model.api_key.strip()
    if model.api == "anthropic":
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
    return {"authorization": f"Bearer {key}"} if key else {}


def _proxy(url: URL) -> URL | None:
    """Read once. aiohttp's trust_env would read it, and .netrc, in a thread for every request."""
    proxies = getproxies_environment()
    if not (proxy := proxies.get(url.scheme) or proxies.get("all")):
        return None
    if proxy_bypass_environment(f"{url.host}:{url.port}", proxies):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


def _cause(error: Exception) -> str:
    """Without the URL, which some errors quote with its query."""
    if isinstance(error, aiohttp.ClientResponseError):
        return (
            f"the proxy answered {error.status}"
            if isinstance(error, aiohttp.ClientHttpProxyError)
            else "not HTTP"
        )
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"{error.certificate_error}. If its authority is private, set ca_file"
    return getattr(error, "strerror", None) or type(error).__name__
