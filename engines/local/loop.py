"""The one thread that runs a device's models, in turns."""

from collections.abc import Callable, Iterable
from queue import SimpleQueue
from time import perf_counter

import torch

from outrider.engines.local.engine import Engine
from outrider.engines.local.sequence import Sequence

# A step stalls every other stream on the device, so it is kept short. This is about the least in
# which a CPU reads a prompt at its full speed.
STEP_SECONDS = 0.25
# Batch work takes shorter steps, which an interactive request may have to wait out, and fewer turns.
_BATCH_STEP_SECONDS = 0.02
_BATCH_WEIGHT = 4


class StepLoop:
    def __init__(self, engines: Iterable[Engine], clock: Callable[[], float] = perf_counter) -> None:
        self._clock = clock
        self._spent = dict.fromkeys(engines, 0.0)  # the engine that has had least time goes next
        self._inbox: SimpleQueue[tuple[Engine, Sequence]] = SimpleQueue()

    def submit(self, engine: Engine, sequence: Sequence) -> None:
        self._inbox.put((engine, sequence))

    @torch.inference_mode()
    def run(self) -> None:
        while True:
            self.take_turn()

    def _busy(self) -> list[Engine]:
        return [engine for engine in self._spent if engine.load]

    def _add(self, engine: Engine, sequence: Sequence) -> None:
        first_urgent = not sequence.order.batch and engine.scheduler.has_only_batch_work
        if first_urgent or not engine.load:  # it neither gains by time spent idle, nor pays for batch work
            self._spent[engine] = min((self._spent[other] for other in self._busy()), default=0.0)
        engine.add(sequence)

    def take_turn(self) -> None:
        """Runs one step, after waiting for a request if there is none."""
        while not (self._inbox.empty() and self._busy()):
            self._add(*self._inbox.get())
        busy = sorted(self._busy(), key=self._spent.__getitem__)
        for passed, engine in enumerate(busy):
            started = self._clock()
            batch = engine.scheduler.has_only_batch_work
            if engine.step(engine.rows_within(_BATCH_STEP_SECONDS if batch else STEP_SECONDS)):
                for blocked in busy[:passed]:  # nor does time spent waiting for memory
                    self._spent[blocked] = self._spent[engine]
                self._spent[engine] += (self._clock() - started) * (_BATCH_WEIGHT if batch else 1)
                return
