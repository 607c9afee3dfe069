"""What the gateway and its worker process say to each other, a line of JSON each way.

The gateway writes a Brief to the worker's standard input and keeps the pipe open: when it closes,
however the gateway ended, the worker exits. The worker answers on its standard output with a Report.
"""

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
