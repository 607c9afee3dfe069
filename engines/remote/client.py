"""The HTTP client for an engine."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp

from outrider.engines.wire.errors import ApiError


class EngineClient:
    def __init__(self, socket: str) -> None:
        self._session = aiohttp.ClientSession(
            "http://worker",
            connector=aiohttp.UnixConnector(socket, limit=0),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    @asynccontextmanager
    async def call(self, path: str, body: bytes | None = None) -> AsyncIterator[aiohttp.ClientResponse]:
        """Leaving the block early closes the connection, which stops the engine's work."""
        try:
            async with self._session.request("POST" if body else "GET", path, data=body) as response:
                yield response
        except aiohttp.ClientError as error:
            raise ApiError(502, f"The engine did not answer in full: {error}", code="engine_failed") from None

    async def close(self) -> None:
        await self._session.close()
