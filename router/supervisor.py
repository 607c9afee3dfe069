"""Starts a worker process for each device's local models, and starts it again if it dies."""

import asyncio
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec
import structlog

from outrider.engines.wire.errors import SetupError
from outrider.engines.wire.logs import Level
from outrider.engines.wire.options import LocalModel
from outrider.engines.wire.worker import Brief, Loaded, Report

log = structlog.get_logger()

_LONGEST_PAUSE = 30.0
_LONGEST_SOCKET_FOLDER = 70  # a Unix socket's whole path has about 100 bytes


class Supervisor:
    def __init__(self, brief: Brief) -> None:
        self.brief = brief
        self.ready = asyncio.Event()
        self.loaded: dict[str, Loaded] = {}

    async def run(self) -> None:
        """Ends only by cancellation, or with the error of a worker that has never started."""
        pause = 0.0
        while True:
            try:
                log.error("the worker ended, and is starting again", status=await self._run_once())
                pause = 0.0
            except SetupError as error:
                if not self.loaded:
                    raise
                pause = min(_LONGEST_PAUSE, 2 * pause + 0.5)
                log.error("the worker cannot start", cause=str(error), next_try_in=pause)
            await asyncio.sleep(pause)

    async def _run_once(self) -> int:
        # -P keeps the user's folder off the import path. In a session of its own, Ctrl-C reaches
        # only the gateway, which would otherwise take the worker's exit for a crash.
        command = [sys.executable, "-P", "-m", "outrider.engines.local"]
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, start_new_session=True
        )
        assert process.stdin and process.stdout
        try:
            process.stdin.write(msgspec.json.encode(self.brief) + b"\n")
            if not (line := await process.stdout.readline()):
                status = await process.wait()
                hint = " It was killed, perhaps for lack of memory." if status == -9 else ""
                raise SetupError(f"the worker ended with status {status} while it was loading.{hint}")
            if (report := msgspec.json.decode(line, type=Report)).error:
                raise SetupError(report.error)
            self.loaded = {model.name: model for model in report.models}
            self.ready.set()
            log.info("the worker is ready", pid=process.pid, models=list(self.loaded))
            return await process.wait()
        finally:
            self.ready.clear()
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()


@asynccontextmanager
async def supervisors(models: Mapping[str, LocalModel], log_level: Level) -> AsyncIterator[list[Supervisor]]:
    """One for each device, with sockets in a folder that only this user can open."""
    devices: dict[str, dict[str, LocalModel]] = {}
    for name, model in models.items():
        devices.setdefault(_device(model.device), {})[name] = model
    parent = None if len(tempfile.gettempdir()) < _LONGEST_SOCKET_FOLDER else "/tmp"
    with tempfile.TemporaryDirectory(prefix="outrider-", dir=parent, ignore_cleanup_errors=True) as folder:
        yield [
            Supervisor(Brief(f"{folder}/{n}", group, log_level)) for n, group in enumerate(devices.values())
        ]


def _device(name: str) -> str:
    """Which models share a worker. Only the worker, which has torch, knows what "auto" really finds."""
    if name == "auto":
        name = "cuda" if Path("/dev/nvidiactl").exists() else "cpu"
    return "cuda:0" if name == "cuda" else name
