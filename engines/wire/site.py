"""A table of paths, and what becomes of a handler's errors."""

from collections.abc import Awaitable, Callable, Mapping

import structlog
from aiohttp import web

from outrider.engines.wire.errors import ApiError
from outrider.engines.wire.exchange import Exchange

log = structlog.get_logger()

Handler = Callable[[Exchange], Awaitable[web.StreamResponse]]


class Site:
    """Keys are like "POST /v1/chat/completions". One that ends in a slash also takes the paths below it."""

    def __init__(self, handlers: Mapping[str, Handler], others: Handler | None = None) -> None:
        self._handlers = handlers
        self._others = others  # takes the remaining paths under /v1/

    async def __call__(self, exchange: Exchange) -> web.StreamResponse:
        try:
            return await self._find(exchange)(exchange)
        except ApiError as error:
            exchange.cut_if_begun()
            return exchange.refuse(error)
        except ConnectionError:
            return exchange.reply(b"", 499)  # the client left, so nobody reads this
        except Exception:
            log.exception("a request failed", id=exchange.id)
            exchange.cut_if_begun()
            return exchange.refuse(
                ApiError(500, f"Internal error. The log has the cause, under {exchange.id}.")
            )

    def _find(self, exchange: Exchange) -> Handler:
        method, path = exchange.request.method.replace("HEAD", "GET"), exchange.request.path
        if handler := self._handlers.get(wanted := f"{method} {path.rstrip('/')}"):
            return handler
        for key, handler in self._handlers.items():
            if key.endswith("/") and wanted.startswith(key):
                return handler
        if allowed := [key.split()[0] for key in self._handlers if key.split()[1] == path]:
            exchange.headers["allow"] = ", ".join(allowed)
            raise ApiError(405, f"{path} takes {' or '.join(allowed)}, not {method}.")
        if f"{method} /v1{path}" in self._handlers:
            hint = " The base URL must end in /v1."
        elif path.startswith("/v1/v1/"):
            hint = " This client adds /v1 itself, so leave it out of the base URL."
        elif self._others and path.startswith("/v1/"):
            return self._others
        else:
            hint = ""
        raise ApiError(404, f"Unknown path: {method} {path[:200]!a}.{hint}", code="unknown_url")
