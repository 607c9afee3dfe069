"""Decides whether a model takes one more request, or tells it to go elsewhere."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from outrider.draft.costs import StepCost
from outrider.engines.local.sequence import Sequence
from outrider.engines.wire.errors import ApiError
from outrider.engines.wire.options import LocalModel

_USUAL_ANSWER = 256  # tokens, for a request whose limit is higher


class Queue:
    def __init__(self, name: str, options: LocalModel, cost: StepCost) -> None:
        self.sequences: set[Sequence] = set()  # running or waiting
        self._name = name
        self._options = options
        self._cost = cost
        self._places: Counter[tuple[bool, str]] = Counter()

    @contextmanager
    def place(self, group: tuple[bool, str]) -> Iterator[None]:
        """A full queue refuses only those who have their share of it, so no tenant can shut others out."""
        limit, held = self._options.max_running + self._options.max_queue, self._places.total()
        if held >= limit and self._places[group] * len(self._places.keys() | {group}) >= limit:
            raise _busy(f"The queue of {self._name} is full, with {held} requests.")
        self._places[group] += 1
        try:
            yield
        finally:
            self._places -= Counter([group])

    def shed(self, sequence: Sequence, seconds: float) -> None:
        if (wait := self._wait(sequence)) > seconds:
            raise _busy(f"The queue of {self._name} would take about {wait:.1f} s.")

    def _wait(self, sequence: Sequence) -> float:
        """An estimate of the time to its first token, if anything is ahead of it."""
        order, most = sequence.order, self._options.max_running
        if not (ahead := [each for each in self.sequences if each.order.batch <= order.batch]):
            return 0.0
        own = [each for each in ahead if each.order.group == order.group or each.order.batch < order.batch]
        reading = sequence.wanted + sum(each.wanted for each in own if not each.generated)
        others = sum(each.wanted for each in ahead if not each.generated) + sequence.wanted - reading
        seconds = self._cost.seconds(reading + min(others, reading))  # other tenants take only their share
        groups = len({each.order.group for each in ahead} | {order.group})
        if len(ahead) >= most and (to_finish := len(own) + 1 - max(1, most // groups)) > 0:
            steps = sorted(min(each.remaining, _USUAL_ANSWER) for each in own)[:to_finish]
            seconds += max(steps[-1], sum(steps) / max(1, most // groups)) * self._cost.seconds(most)
        return seconds


def _busy(cause: str) -> ApiError:
    return ApiError(503, f"{cause} Try again shortly.", code="queue_full", retry_after=1)
