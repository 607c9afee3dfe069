"""A worker process: it answers /health at once, loads its models, and serves until it is stopped.

torch takes seconds to import, so only the engine's thread imports what needs it.
"""

import asyncio
import os
import socket
import sys
from collections.abc import Callable, Mapping
from threading import Thread
from typing import TYPE_CHECKING, NoReturn

import uvloop
from aiohttp import web

from outrider.engines.wire.errors import ApiError, SetupError
from outrider.engines.wire.exchange import Exchange
from outrider.engines.wire.options import LocalModel
from outrider.engines.wire.server import Server, until_signalled
from outrider.engines.wire.site import Handler, Site
from outrider.engines.wire.worker import Loaded

if TYPE_CHECKING:
    from outrider.engines.local.api.handlers import Handlers

_DRAIN_SECONDS = 120


class Worker:
    def __init__(self, models: Mapping[str, LocalModel], api_key: str | None = None) -> None:
        self._models = models
        self._api_key = api_key
        self._handlers: Handlers | None = None
        self._draining = asyncio.Event()
        self._failure: Exception | None = None

    def run(self, listener: socket.socket, on_ready: Callable[[list[Loaded]], None]) -> None:
        """Returns on a signal. The engine's thread may be inside a kernel, so end with `exit_now`."""
        uvloop.run(until_signalled(self._serve(listener, on_ready), self._draining))

    async def _serve(self, listener: socket.socket, on_ready: Callable[[list[Loaded]], None]) -> None:
        loop = asyncio.get_running_loop()

        def run_engines() -> None:
            try:
                self._run_engines(on_ready)
            except Exception as error:
                self._failure = error
                if not loop.is_closed():
                    loop.call_soon_threadsafe(self._draining.set)

        async with Server(self._site(), listener) as server:
            Thread(target=run_engines, name="engine", daemon=True).start()
            await self._draining.wait()
            if self._failure:
                raise self._failure
            await server.drain(_DRAIN_SECONDS)

    def _run_engines(self, on_ready: Callable[[list[Loaded]], None]) -> None:
        try:
            from outrider.engines.local.api.handlers import Handlers
            from outrider.engines.local.loading import load
            from outrider.engines.local.loop import StepLoop
        except ModuleNotFoundError as error:
            remedy = 'Install Outrider with its engine extra: pip install ".[engine]"'
            raise SetupError(f"local models need {error.name}, which is not installed. {remedy}") from None
        models = load(self._models)
        steps = StepLoop(served.engine for served in models.values())
        self._handlers = Handlers(models, steps)
        on_ready([served.about for served in models.values()])
        steps.run()

    def _site(self) -> Site:
        def guarded(pick: Callable[["Handlers"], Handler]) -> Handler:
            async def handle(exchange: Exchange) -> web.StreamResponse:
                exchange.require_key(self._api_key)
                return await pick(self._loaded())(exchange)

            return handle

        return Site(
            {
                "GET /health": self._health,
                "GET /ready": self._ready,
                "GET /metrics": guarded(lambda handlers: handlers.metrics),
                "GET /v1/models": guarded(lambda handlers: handlers.models),
                "GET /v1/models/": guarded(lambda handlers: handlers.models),
                "POST /v1/chat/completions": guarded(lambda handlers: handlers.chat),
            }
        )

    async def _health(self, exchange: Exchange) -> web.Response:
        return exchange.json({"status": "alive"})

    async def _ready(self, exchange: Exchange) -> web.Response:
        self._loaded()
        return exchange.json({"status": "ready"})

    def _loaded(self) -> "Handlers":
        if not self._handlers:
            raise ApiError(503, "The model is still loading.", code="model_loading", retry_after=2)
        return self._handlers


def exit_now(status: int) -> NoReturn:
    """Skips the interpreter's clean-up, which is not safe beside a thread that is inside torch."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
