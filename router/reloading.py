"""Watches the configuration and its policy files. A bad change is refused, and the old one goes on."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from outrider.engines.wire.errors import SetupError
from outrider.engines.wire.logs import audit
from outrider.router.config.file import read_config, stamps_of
from outrider.router.config.schema import Config

_POLL_SECONDS = 0.25
_NEED_A_RESTART = (
    "host",
    "port",
    "processes",
    "state",
    "tls_cert",
    "tls_key",
    "log_level",
    "max_body",
    "header_timeout",
)


class Reloader:
    def __init__(self, config: Config, change: Callable[[Config], Awaitable[None]], *, speaks: bool) -> None:
        """Every process watches for itself, and the one that `speaks` writes the audit lines."""
        self._config = config
        self._change = change
        self._speaks = speaks
        self._tried = config.stamps
        self._lock = asyncio.Lock()

    def is_outdated(self) -> bool:
        return stamps_of(self._tried) != self._tried

    async def watch(self) -> None:
        earlier = self._tried
        while self._config.file:
            await asyncio.sleep(_POLL_SECONDS)
            now = stamps_of(self._tried)
            if now != self._tried and now == earlier:  # at rest, and so not half written
                with suppress(SetupError):
                    await self.reload("a file changed")
            earlier = now

    async def reload(self, cause: str) -> str:
        return await asyncio.shield(self._reload(cause))  # an admin who hangs up must not leave it half done

    async def _reload(self, cause: str) -> str:
        async with self._lock:
            old = self._config
            try:
                self._config = await self._load()
            except Exception as error:  # nothing may end the watch, or a revoked key would live on
                if self._speaks:
                    audit("reload", outcome="refused", cause=cause, error=str(error), version=old.version)
                raise SetupError(str(error)) from None
            if self._speaks:
                audit(
                    "reload",
                    outcome="applied",
                    cause=cause,
                    version=self._config.version,
                    previous=old.version,
                )
            return self._config.version

    async def _load(self) -> Config:
        if not (file := self._config.file):
            raise SetupError("the gateway was started with no configuration file")
        self._tried = stamps_of(self._tried)
        config = await asyncio.to_thread(read_config, file)
        self._tried = config.stamps
        for key in _NEED_A_RESTART:
            if getattr(config.server, key) != getattr(self._config.server, key):
                raise SetupError(f"server.{key} has changed, and that takes a restart")
        if self._config.tenants and not config.tenants:  # as a file that was cut short would have it
            raise SetupError("the file has lost all its tenants, and to stop asking for keys takes a restart")
        await self._change(config)
        return config
