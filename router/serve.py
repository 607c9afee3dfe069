"""The life of the gateway: its first process, its workers, and its further processes."""

import asyncio
import pickle
import resource
import socket
import tempfile
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import msgspec
import structlog
import uvloop

from outrider.engines.wire.errors import SetupError
from outrider.engines.wire.options import LocalModel
from outrider.engines.wire.server import until_signalled
from outrider.engines.wire.worker import Brief
from outrider.router.config.schema import Config
from outrider.router.process import Process, Setup, serving
from outrider.router.routing import Routing
from outrider.router.supervisor import Supervisor

log = structlog.get_logger()

OnReady = Callable[[dict[str, str]], None]  # takes a description of each model

_LONGEST_SOCKET_FOLDER = 70  # a Unix socket's whole path has about 100 bytes
_ENOUGH_FILES = 2**20


def run_gateway(config: Config, listener: socket.socket, on_ready: OnReady) -> None:
    if not ip_address(listener.getsockname()[0]).is_loopback:
        log.warning("the gateway asks for no key, so anyone who can reach this address can use the models")
    _allow_many_sockets()
    routing, draining = Routing(config), asyncio.Event()
    parent = None if len(tempfile.gettempdir()) < _LONGEST_SOCKET_FOLDER else "/tmp"
    with tempfile.TemporaryDirectory(prefix="outrider-", dir=parent, ignore_cleanup_errors=True) as folder:
        groups = enumerate(_by_device(config))
        briefs = [Brief(f"{folder}/w{n}", models, config.server.log_level) for n, models in groups]
        sockets = {name: brief.socket for brief in briefs for name in brief.models}
        setup = Setup(config, sockets, [f"{folder}/g{n}" for n in range(config.server.processes)])
        uvloop.run(until_signalled(_serve(setup, briefs, routing, listener, draining, on_ready), draining))


async def _serve(
    setup: Setup,
    briefs: list[Brief],
    routing: Routing,
    listener: socket.socket,
    draining: asyncio.Event,
    on_ready: OnReady,
) -> None:
    workers = [Supervisor("the worker", "outrider.engines.local", msgspec.json.encode(b)) for b in briefs]
    shared = listener.dup()
    setups = [msgspec.structs.replace(setup, number=n) for n in range(1, len(setup.processes))]
    others = [
        Supervisor(
            "a gateway process", "outrider.router", pickle.dumps((each, shared.fileno())), [shared.fileno()]
        )
        for each in setups
    ]
    try:
        async with asyncio.TaskGroup() as tasks, serving(setup, routing, listener) as process:
            background = [tasks.create_task(child.run()) for child in (*workers, *others)]
            background.append(
                tasks.create_task(_announce(setup.config, [*workers, *others], process, on_ready))
            )
            await draining.wait()
            log.info("draining", seconds_at_most=setup.config.server.drain)
            shared.close()
            await asyncio.gather(
                process.server.drain(setup.config.server.drain), *(each.retire() for each in others)
            )
            for task in background:
                task.cancel()
    except* SetupError as errors:
        raise errors.exceptions[0] from None


async def _announce(config: Config, children: list[Supervisor], process: Process, on_ready: OnReady) -> None:
    loaded = {model.name: model.describe() for child in children for model in (await child.started).models}
    for model in process.local_models:
        await model.serving.wait()
    on_ready({name: loaded.get(name) or table.describe(name) for name, table in config.models.items()})


def _by_device(config: Config) -> list[dict[str, LocalModel]]:
    """Which models share a worker. Only the worker, which has torch, knows what "auto" really finds."""
    local = {name: m.engine for name, m in config.models.items() if isinstance(m.engine, LocalModel)}
    same = {"auto": "cuda:0" if Path("/dev/nvidiactl").exists() else "cpu", "cuda": "cuda:0"}
    devices: dict[str, dict[str, LocalModel]] = {}
    for name, model in local.items():
        devices.setdefault(same.get(model.device, model.device), {})[name] = model
    return list(devices.values())


def _allow_many_sockets() -> None:
    """A stream takes two, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _ENOUGH_FILES)), hard))
