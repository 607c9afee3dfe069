"""The life of the gateway's process."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack
from ipaddress import ip_address

import structlog
import uvloop

from outrider.engines.remote.client import EngineClient
from outrider.engines.wire.errors import SetupError
from outrider.engines.wire.server import serving, until_signalled
from outrider.router.config.schema import Config
from outrider.router.gateway import Gateway
from outrider.router.models import Model
from outrider.router.routing import Routing
from outrider.router.supervisor import supervisors

log = structlog.get_logger()

OnReady = Callable[[dict[str, str]], None]  # takes a description of each model


def run_gateway(config: Config, listener: socket.socket, on_ready: OnReady) -> None:
    if not ip_address(listener.getsockname()[0]).is_loopback:
        log.warning("the gateway asks for no key, so anyone who can reach this address can use the models")
    uvloop.run(until_signalled(_serve(config, Routing(config), listener, on_ready)))


async def _serve(config: Config, routing: Routing, listener: socket.socket, on_ready: OnReady) -> None:
    async with AsyncExitStack() as stack:
        workers = await stack.enter_async_context(supervisors(config.models, config.server.log_level))
        models: dict[str, Model] = {}
        for worker in workers:
            client = EngineClient(worker.brief.socket)
            stack.push_async_callback(client.close)
            models |= {name: Model(name, worker, client) for name in worker.brief.models}
        await stack.enter_async_context(serving(Gateway(config, routing, models).site(), listener))
        try:
            async with asyncio.TaskGroup() as tasks:
                for worker in workers:
                    tasks.create_task(worker.run())
                for worker in workers:
                    await worker.ready.wait()
                on_ready({name: model.worker.loaded[name].describe() for name, model in models.items()})
        except* SetupError as errors:
            raise errors.exceptions[0] from None
