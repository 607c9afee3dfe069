"""One serving process of the gateway. The first also starts the others: see `serve`."""

import asyncio
import gc
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import msgspec
from aiohttp import web

from outrider.engines.wire.errors import SetupError
from outrider.engines.wire.exchange import Exchange, Limits
from outrider.engines.wire.server import Server, is_loopback, listen_privately
from outrider.engines.wire.site import Site
from outrider.engines.wire.tls import tls_context
from outrider.router.config.schema import Config
from outrider.router.gateway import Gateway
from outrider.router.models.fleet import Fleet
from outrider.router.models.model import Model, WorkerModel
from outrider.router.operators import Operators
from outrider.router.reloading import Reloader
from outrider.router.routing import Routing
from outrider.router.state.interface import store_at
from outrider.router.telemetry import Telemetry
from outrider.router.tenants.access import Access
from outrider.router.tenants.bookkeeper import Bookkeeper
from outrider.router.tenants.meter import Terms
from outrider.router.workers import Workers, briefs


class Setup(msgspec.Struct, frozen=True):
    """All that a process needs to know."""

    config: Config
    folder: str  # private, for the sockets of the workers and of each process's own metrics
    processes: int
    allow_anonymous: bool
    number: int = 0

    def socket_of(self, number: int) -> str:
        return f"{self.folder}/g{number}"


class Process:
    """A request keeps the configuration that it began under, so a reload drops none."""

    server: Server
    models: dict[str, Model]
    _site: Site

    def __init__(self, setup: Setup, on_loopback: bool, keeper: Bookkeeper, workers: Workers | None) -> None:
        self.setup = setup
        self.telemetry = Telemetry()
        self.reloader = Reloader(setup.config, self._change, speaks=not setup.number)
        self.fleet = Fleet()
        self._on_loopback = on_loopback
        self._keeper = keeper
        self._workers = workers

    async def handle(self, exchange: Exchange) -> web.StreamResponse:
        return await self._site(exchange)

    async def adopt(self, config: Config, *, once_loaded: bool = False) -> None:
        access = Access(config, on_loopback=self._on_loopback, allow_anonymous=self.setup.allow_anonymous)
        routing = await asyncio.to_thread(Routing, config) if once_loaded else Routing(config)
        sockets = {name: brief.socket for brief in briefs(config, self.setup.folder) for name in brief.models}
        models = await self.fleet.connect(config, sockets)
        if once_loaded:
            await self._await_workers(config, models)
        dearest = max(
            (model.rates for model in models.values()), key=lambda rates: rates.input + rates.output
        )
        terms = Terms(self._keeper, config.version, dearest, config.admits_without_state)
        operators = Operators(access, models, self.telemetry, self.reloader.reload)
        self._site = Gateway(config, routing, access, models, terms, self.telemetry).site(
            operators.handlers()
        )
        self.models, self.setup = models, msgspec.structs.replace(self.setup, config=config)
        others = [self.setup.socket_of(n) for n in range(self.setup.processes) if n != self.setup.number]
        self.telemetry.add_up([*set(sockets.values()), *others])

    async def _change(self, config: Config) -> None:
        try:
            await self.adopt(config, once_loaded=True)
        finally:
            self.fleet.keep_only(self.models)
            if self._workers:
                self._workers.keep_only(self.setup.config)

    async def _await_workers(self, config: Config, models: dict[str, Model]) -> None:
        """A later change, such as a revoked key, is not kept waiting behind a model that loads."""
        local = [model for model in models.values() if isinstance(model, WorkerModel)]
        loading = asyncio.ensure_future(self._workers.provide(config) if self._workers else asyncio.sleep(0))
        try:
            while not (loading.done() and (loading.exception() or all(model.has_served for model in local))):
                if self.reloader.is_outdated():
                    raise SetupError("the file changed again while its local models were loading")
                await asyncio.sleep(0.05)
            loading.result()
        finally:
            loading.cancel()


@asynccontextmanager
async def serving(
    setup: Setup, listener: socket.socket, workers: Workers | None = None
) -> AsyncIterator[Process]:
    options = setup.config.server
    async with AsyncExitStack() as stack:
        keeper = await stack.enter_async_context(Bookkeeper(store_at(options.state)))
        process = Process(setup, is_loopback(listener), keeper, workers)
        stack.callback(process.fleet.keep_only, {})
        await process.adopt(setup.config)
        if setup.processes > 1:
            own = Site({"GET /metrics": process.telemetry.own_metrics})
            await stack.enter_async_context(Server(own, listen_privately(setup.socket_of(setup.number))))
        tls = tls_context(options.tls_cert, options.tls_key) if options.tls_cert else None
        process.server = Server(
            process.handle, listener, Limits(options.body_bytes, options.header_timeout), tls
        )
        await stack.enter_async_context(process.server)
        stack.callback(asyncio.create_task(process.reloader.watch()).cancel)
        _calm_the_collector()
        yield process


def _calm_the_collector() -> None:
    """By default it runs every few requests, and mostly finds nothing. An abandoned stream does leave
    cycles, though, and by then they are old, so the older generations keep their turns."""
    gc.freeze()
    gc.set_threshold(5000, 2, 2)
