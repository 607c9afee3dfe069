"""What the gateway and a child process say to each other, a line each way.

The gateway writes a brief, in base64, to the child's standard input and keeps the pipe open: when it
closes, however the gateway ended, the child exits. The child answers on its standard output with a Report.
"""

import os
import sys
from base64 import b64decode
from contextlib import suppress
from pathlib import Path
from threading import Thread

import msgspec

from outrider.engines.wire.logs import Level
from outrider.engines.wire.options import LocalModel, Speculate, Weights


class Brief(msgspec.Struct, frozen=True):
    socket: str
    models: dict[str, LocalModel]
    log_level: Level


class Loaded(msgspec.Struct, frozen=True):
    name: str
    path: str
    draft: str | None
    weights: Weights
    kernels: str
    speculate: Speculate
    context: int

    def describe(self) -> str:
        draft = f", draft {self.draft}" if self.draft else ""
        how = f"{self.weights} weights, {self.kernels} kernels, speculation {self.speculate}"
        return f"{self.path}{draft} ({how}, context {self.context})"


class Report(msgspec.Struct, frozen=True):
    models: list[Loaded] = []
    error: str | None = None


class Parent:
    """A child's side of the talk. Make it first, so that nothing printed lands in a report."""

    def __init__(self) -> None:
        self._reports = os.dup(1)
        os.dup2(2, 1)

    def brief(self) -> bytes:
        if not (line := sys.stdin.buffer.readline()).endswith(b"\n"):
            sys.exit()  # the parent has ended already
        return b64decode(line)

    def report(self, message: Report) -> None:
        os.write(self._reports, msgspec.json.encode(message) + b"\n")

    def exit_with_it(self, own_socket: str) -> None:
        Thread(target=_await_end, args=[Path(own_socket)], daemon=True).start()


def _await_end(own_socket: Path) -> None:
    while os.read(0, 1):
        pass
    with suppress(OSError):
        own_socket.unlink()
        own_socket.parent.rmdir()
    os._exit(0)
