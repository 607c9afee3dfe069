"""The life of the gateway: its first process, its workers, and its further processes."""

import asyncio
import pickle
import resource
import socket
import tempfile
from collections.abc import Callable
from contextlib import aclosing, suppress

import structlog
import uvloop
from msgspec.structs import replace

from outrider.engines.wire.errors import SetupError
from outrider.engines.wire.server import until_signalled
from outrider.router.config.schema import Config
from outrider.router.models.model import WorkerModel
from outrider.router.process import Process, Setup, serving
from outrider.router.supervisor import Supervisor
from outrider.router.workers import Workers

log = structlog.get_logger()

OnReady = Callable[[dict[str, str]], None]  # takes a description of each model

_LONGEST_SOCKET_FOLDER = 60  # a Unix socket's whole path has about 100 bytes
_ENOUGH_FILES = 2**20


def run_gateway(
    config: Config, listener: socket.socket, on_ready: OnReady, *, processes: int, allow_anonymous: bool
) -> None:
    _allow_many_sockets()
    draining = asyncio.Event()
    parent = None if len(tempfile.gettempdir()) < _LONGEST_SOCKET_FOLDER else "/tmp"
    with tempfile.TemporaryDirectory(prefix="outrider-", dir=parent, ignore_cleanup_errors=True) as folder:
        setup = Setup(config, folder, processes, allow_anonymous)
        uvloop.run(until_signalled(_serve(setup, listener, draining, on_ready), draining))


async def _serve(setup: Setup, listener: socket.socket, draining: asyncio.Event, on_ready: OnReady) -> None:
    shared = listener.dup()
    try:
        async with (
            aclosing(Workers(setup.folder)) as workers,
            asyncio.TaskGroup() as tasks,
            serving(setup, listener, workers) as process,
        ):
            others = [_further(process, number, shared.fileno()) for number in range(1, setup.processes)]
            background = [tasks.create_task(other.run()) for other in others]
            background.append(tasks.create_task(_announce(process, workers, others, on_ready)))
            await draining.wait()
            seconds = process.setup.config.server.drain
            log.info("draining", seconds_at_most=seconds)
            shared.close()
            await asyncio.gather(process.server.drain(seconds), *(other.retire() for other in others))
            for task in background:
                task.cancel()
    except* SetupError as errors:
        raise errors.exceptions[0] from None


def _further(first: Process, number: int, listener: int) -> Supervisor:
    """It starts, and starts again, under the configuration that the first process has at that time."""

    def brief() -> bytes:
        return pickle.dumps((replace(first.setup, number=number), listener))

    return Supervisor("a gateway process", "outrider.router", brief, [listener])


async def _announce(process: Process, workers: Workers, others: list[Supervisor], on_ready: OnReady) -> None:
    config = process.setup.config
    loaded = {model.name: model.describe() for model in await workers.provide(config)}
    await asyncio.gather(*(asyncio.shield(other.started) for other in others))
    for model in process.models.values():
        if isinstance(model, WorkerModel):
            await model.serving.wait()
    on_ready({name: loaded.get(name) or table.describe(name) for name, table in config.models.items()})


def _allow_many_sockets() -> None:
    """A stream takes two, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _ENOUGH_FILES)), hard))
