"""Which model to try next, and after what pause. No I/O and no clock here."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

from outrider.engines.remote.failure import Failure, Kind

# One budget for a whole request, so that a long chain cannot multiply them.
_RETRIES = 3
_WAIT_SECONDS = 10.0

_BACKOFF = 0.1
_BUSY_BACKOFF = 0.5


class Candidate(Protocol):
    context: int | None
    retries: int


M = TypeVar("M", bound=Candidate)


class Plan(Generic[M]):
    def __init__(self, chain: Sequence[M], roomier: Callable[[], Sequence[M]]) -> None:
        """`roomier` gives the models beyond the chain that may take a prompt which has overflowed."""
        self.queue = list(chain)
        self._roomier = roomier
        self._tried: Counter[M] = Counter()
        self._retries_left = max(_RETRIES, chain[0].retries)
        self._wait_left = _WAIT_SECONDS
        self._pauses: dict[M, float] = {}

    def prefer(self, wanted: Callable[[M], bool]) -> None:
        self.queue.sort(key=lambda model: not wanted(model))

    def pause_before(self, model: M) -> float:
        return self._pauses.pop(model, 0.0)

    def failed(self, model: M, failure: Failure, *, elsewhere: bool) -> None:
        """`elsewhere` says that the same model can be had from a server which has not failed this request."""
        self.queue.remove(model)
        self._tried[model] += not (elsewhere and failure.kind is Kind.UNREACHABLE)
        match failure.kind:
            case Kind.REFUSED:
                self.queue.clear()
            case Kind.OVERFLOW:
                others = dict.fromkeys([*self.queue, *(m for m in self._roomier() if m not in self._tried)])
                self.queue = [
                    m for m in others if not (m.context and model.context and m.context <= model.context)
                ]
            case Kind.SILENT if elsewhere and self._may_retry(model, 0):
                self.queue.append(model)
            case Kind.FAULT | Kind.UNREACHABLE | Kind.BUSY:
                told_to_wait = failure.kind is Kind.BUSY or failure.retry_after
                pause = 0.0 if elsewhere else self._backoff(model, failure)
                if (elsewhere or not (told_to_wait and self.queue)) and self._may_retry(model, pause):
                    self.queue.insert(0, model)

    def _backoff(self, model: M, failure: Failure) -> float:
        if failure.retry_after is not None:
            return failure.retry_after + random.uniform(0, _BACKOFF)
        first = _BUSY_BACKOFF if failure.kind is Kind.BUSY else _BACKOFF
        return first * 2.0 ** min(self._tried[model] - 1, 3) * random.uniform(0.5, 1.5)

    def _may_retry(self, model: M, pause: float) -> bool:
        if self._tried[model] > model.retries or not self._retries_left or pause > self._wait_left:
            return False
        self._retries_left -= 1
        self._wait_left -= pause
        self._pauses[model] = pause
        return True
