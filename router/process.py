"""One serving process of the gateway. The first also starts the others: see `serve`."""

import gc
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import msgspec

from outrider.engines.wire.exchange import Limits
from outrider.engines.wire.server import Server, listen_privately
from outrider.engines.wire.site import Site
from outrider.router.config.schema import Config
from outrider.router.gateway import Gateway
from outrider.router.models.connect import connect
from outrider.router.models.model import WorkerModel
from outrider.router.routing import Routing
from outrider.router.telemetry import Telemetry


class Setup(msgspec.Struct, frozen=True):
    """All that a process needs to know."""

    config: Config
    workers: dict[str, str]  # the socket of each local model's worker
    processes: list[str]  # the socket at which each process gives its own metrics
    number: int = 0


class Process(msgspec.Struct, frozen=True):
    server: Server
    local_models: list[WorkerModel]


@asynccontextmanager
async def serving(setup: Setup, routing: Routing, listener: socket.socket) -> AsyncIterator[Process]:
    config, own = setup.config, setup.processes[setup.number]
    telemetry = Telemetry([peer for peer in {*setup.workers.values(), *setup.processes} if peer != own])
    async with AsyncExitStack() as stack:
        models = await stack.enter_async_context(connect(config, setup.workers))
        if len(setup.processes) > 1:
            await stack.enter_async_context(
                Server(Site({"GET /metrics": telemetry.own_metrics}), listen_privately(own))
            )
        limits = Limits(config.server.body_bytes, config.server.header_timeout)
        server = Server(Gateway(config, routing, models, telemetry).site(), listener, limits)
        await stack.enter_async_context(server)
        _calm_the_collector()
        yield Process(server, [model for model in models.values() if isinstance(model, WorkerModel)])


def _calm_the_collector() -> None:
    """By default it runs every few requests, and finds nothing: their objects are freed as they end."""
    gc.freeze()
    gc.set_threshold(20_000)
