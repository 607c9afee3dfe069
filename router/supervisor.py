"""Starts the gateway's child processes, and starts each again if it dies."""

import asyncio
import sys
from base64 import b64encode
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic

import msgspec
import structlog

from outrider.engines.wire.errors import SetupError
from outrider.engines.wire.worker import Report

log = structlog.get_logger()

_LONGEST_PAUSE = 30.0
_STEADY_SECONDS = 10.0  # a child that dies sooner than this, again and again, is restarted ever more slowly


class Supervisor:
    """The child reads `brief` on its standard input, and answers with a Report, as wire/worker.py says."""

    def __init__(
        self, name: str, module: str, brief: Callable[[], bytes], sockets: Sequence[int] = ()
    ) -> None:
        self.started: asyncio.Future[Report] = asyncio.get_running_loop().create_future()
        self._name = name
        # -P keeps the user's folder off the import path.
        self._command = [sys.executable, "-P", "-m", module]
        self._brief = brief
        self._sockets = sockets
        self._process: asyncio.subprocess.Process | None = None
        self._retiring = False

    async def run(self) -> None:
        """Ends by cancellation, after `retire`, or with the error of a child that has never started."""
        quick_deaths = 0
        while not self._retiring:
            began = monotonic()
            try:
                cause = f"it ended with status {await self._run_once()}"
            except SetupError as error:
                if not (self.started.done() or self._retiring):
                    raise
                cause = str(error)
            if not self._retiring:
                quick_deaths = quick_deaths + 1 if monotonic() - began < _STEADY_SECONDS else 0
                pause = min(_LONGEST_PAUSE, 0.25 * (2 ** min(quick_deaths, 8) - 2)) if quick_deaths else 0
                log.error(f"{self._name} is starting again", cause=cause, after_seconds=pause)
                await asyncio.sleep(pause)

    async def retire(self) -> None:
        """Lets the child finish what it has, and waits for it."""
        self._retiring = True
        if process := self._process:
            with suppress(ProcessLookupError):
                process.terminate()
            await process.wait()

    async def _run_once(self) -> int:
        # In a session of its own, Ctrl-C reaches only the gateway, which would take the exit for a crash.
        pipe = asyncio.subprocess.PIPE
        self._process = process = await asyncio.create_subprocess_exec(
            *self._command, stdin=pipe, stdout=pipe, start_new_session=True, pass_fds=self._sockets
        )
        assert process.stdin and process.stdout
        try:
            process.stdin.write(b64encode(self._brief()) + b"\n")
            if not (line := await process.stdout.readline()):
                status = await process.wait()
                hint = " It was killed, perhaps for lack of memory." if status == -9 else ""
                raise SetupError(f"{self._name} ended with status {status} while it was starting.{hint}")
            if (report := msgspec.json.decode(line, type=Report)).error:
                raise SetupError(report.error)
            log.info(f"{self._name} is ready", pid=process.pid)
            if not self.started.done():
                self.started.set_result(report)
            return await process.wait()
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
