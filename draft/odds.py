"""How often guesses turn out right, learned from the ones that are checked."""

from bisect import bisect
from math import exp

_CONFIDENCE_EDGES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97)
_MATCH_EDGES = (3, 4, 5, 7, 10, 16)
_MATCH_PRIORS = (0.2, 0.35, 0.45, 0.55, 0.65, 0.75, 0.85)


class Rate:
    """A hit rate that starts from a prior worth a few trials, and forgets after about `memory`."""

    def __init__(self, prior: float, memory: int = 50, weight: float = 4.0) -> None:
        self.value = prior
        self._weight = weight
        self._memory = memory

    def drift_to(self, other: "Rate") -> None:
        self.value += (other.value - self.value) / self._memory

    def record(self, hit: bool) -> None:
        self._weight = min(self._weight + 1, self._memory)
        self.value += (hit - self.value) / self._weight


class Odds:
    """Hit rates by the evidence that a proposer has when it guesses."""

    def __init__(self) -> None:
        self.draft = Rate(0.7)
        self._by_confidence = [Rate(min(edge + 0.15, 0.95)) for edge in (0, *_CONFIDENCE_EDGES)]
        self._by_match = [Rate(prior) for prior in _MATCH_PRIORS]

    def of_draft(self, logprob: float) -> Rate:
        return self._by_confidence[bisect(_CONFIDENCE_EDGES, exp(logprob))]

    def of_match(self, length: int) -> Rate:
        return self._by_match[bisect(_MATCH_EDGES, length)]
