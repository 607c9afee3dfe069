"""The worker processes that a configuration's local models need."""

import asyncio
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from outrider.engines.wire.options import LocalModel
from outrider.engines.wire.worker import Brief, Loaded
from outrider.router.config.schema import Config
from outrider.router.supervisor import Supervisor

_HANDOVER_SECONDS = 5.0  # for the gateway's other processes to move to a new worker too


def briefs(config: Config, folder: str) -> list[Brief]:
    """One for each device. A socket is named after its models, so every process finds the same one."""
    local = {name: m.engine for name, m in config.models.items() if isinstance(m.engine, LocalModel)}
    # Only the worker, which has torch, knows what "auto" really finds.
    same = {"auto": "cuda:0" if Path("/dev/nvidiactl").exists() else "cpu", "cuda": "cuda:0"}
    devices: dict[str, dict[str, LocalModel]] = {}
    for name, model in sorted(local.items()):
        devices.setdefault(same.get(model.device, model.device), {})[name] = model
    names = [sha256(msgspec.json.encode(models)).hexdigest()[:10] for models in devices.values()]
    return [
        Brief(f"{folder}/{n}", m, config.server.log_level)
        for n, m in zip(names, devices.values(), strict=True)
    ]


class Workers:
    """The gateway's first process has these. A worker with new options loads beside the old one."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._running: dict[str, tuple[Supervisor, asyncio.Task[None]]] = {}
        self._retiring: set[asyncio.Task[None]] = set()
        self._wanted: set[str] = set()

    async def provide(self, config: Config) -> list[Loaded]:
        """Returns once they serve, or raises the SetupError of one that cannot."""
        wanted, loaded = briefs(config, self._folder), []
        for brief in wanted:
            if brief.socket not in self._running or self._running[brief.socket][1].done():
                supervisor = Supervisor(
                    "the worker", "outrider.engines.local", partial(msgspec.json.encode, brief)
                )
                self._running[brief.socket] = supervisor, asyncio.create_task(supervisor.run())
        for supervisor, task in [self._running[brief.socket] for brief in wanted]:
            either: list[asyncio.Future[Any]] = [supervisor.started, task]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if task.done():
                task.result()
            loaded += supervisor.started.result().models
        return loaded

    def keep_only(self, config: Config) -> None:
        self._wanted = {brief.socket for brief in briefs(config, self._folder)}
        for socket in self._running.keys() - self._wanted:
            self._retiring.add(task := asyncio.create_task(self._retire(socket)))
            task.add_done_callback(self._retiring.discard)

    async def aclose(self) -> None:
        tasks = [*self._retiring, *(task for _, task in self._running.values())]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _retire(self, socket: str) -> None:
        await asyncio.sleep(_HANDOVER_SECONDS)
        if socket not in self._wanted and socket in self._running:
            supervisor, task = self._running.pop(socket)
            try:
                await supervisor.retire()
            finally:
                task.cancel()
