"""Decides how much to speculate. Plain arithmetic on measured costs and odds.

Everything is priced in seconds. A token is worth what one takes at the present speed, and work is
done when the tokens that it should win are worth more than it costs. That maximises tokens a second.
"""

from collections.abc import Sequence
from typing import Protocol

from outrider.draft.costs import StepCost

_PROBE_SHARE = 0.015  # of the time may go to trying a draft that does not seem to pay
_SMOOTHING = 0.05
_TYPICAL_GUESSES = 4


class Controller(Protocol):
    def begin(self, streams: int, rows: int) -> None:
        """Starts a step in which `streams` decode, and `rows` are taken before any guess."""

    def prefers_lookup(self, survival: Sequence[float], draft_rate: float) -> bool: ...

    def worth_reading(self, lag: int, draft_rate: float, tokens_to_come: int) -> bool:
        """Should the draft model catch up on `lag` tokens of a sequence?"""

    def may_probe(self, lag: int) -> bool:
        """May it do so anyway, to see whether the odds have changed?"""

    def draft_further(self, chances: Sequence[float], depth: int) -> list[int]:
        """Which sequences get one more drafted token, given the chance that each would be accepted."""

    def trim(self, survivals: Sequence[Sequence[float]]) -> list[int]:
        """How many of each sequence's guesses to check."""

    def end(self, tokens: int, seconds: float) -> None: ...


class Measured:
    """`--speculate auto`."""

    def __init__(self, target: StepCost, draft: StepCost | None) -> None:
        self._target = target
        self._draft = draft
        self._streams = self._rows = 1
        self._won = self._spent = 1.0  # recent steps' tokens, as plain decoding's time; and their real time
        self._worth = self._row_cost = self._probe_credit = 0.0

    def begin(self, streams: int, rows: int) -> None:
        self._streams, self._rows = streams, rows
        self._worth = self._target.seconds(streams) / streams * min(1.0, self._spent / self._won)
        guesses = _TYPICAL_GUESSES * streams
        self._row_cost = self._target.seconds(guesses, beside=rows) / guesses

    def prefers_lookup(self, survival: Sequence[float], draft_rate: float) -> bool:
        saving = sum(max(0.0, chance * self._worth - self._row_cost) for chance in survival)
        return saving >= self._drafting(draft_rate)[0]

    def worth_reading(self, lag: int, draft_rate: float, tokens_to_come: int) -> bool:
        saving, tokens = self._drafting(draft_rate)
        return saving * tokens_to_come / tokens > self._draft_seconds(lag - 1, beside=self._streams)

    def may_probe(self, lag: int) -> bool:
        self._probe_credit += _PROBE_SHARE * self._target.seconds(self._streams)
        if affordable := self._probe_credit >= self._draft_seconds(lag):
            self._probe_credit = 0.0
        return affordable

    def draft_further(self, chances: Sequence[float], depth: int) -> list[int]:
        gains = [chance * self._worth - self._row_cost for chance in chances]
        row = self._draft_seconds(len(chances), beside=1) / max(1, len(chances))
        chosen = [n for n, gain in enumerate(gains) if gain > row]
        return chosen if sum(gains[n] for n in chosen) > self._draft_seconds(len(chosen)) else []

    def trim(self, survivals: Sequence[Sequence[float]]) -> list[int]:
        ranked = sorted((-chance, n) for n, survival in enumerate(survivals) for chance in survival)
        best, most, expected = 0, 0.0, 0.0
        for rows, (chance, _) in enumerate(ranked, 1):
            expected -= chance
            saving = expected * self._worth - self._target.seconds(rows, beside=self._rows)
            if saving > most:
                best, most = rows, saving
        counts = [0] * len(survivals)
        for _, n in ranked[:best]:
            counts[n] += 1
        return counts

    def end(self, tokens: int, seconds: float) -> None:
        if self._rows == self._streams:  # a prompt's rows would blur the measure
            plain = self._target.seconds(self._streams)
            self._won += _SMOOTHING * (tokens / self._streams - self._won)
            self._spent += _SMOOTHING * (min(seconds / plain, tokens / self._streams + 1) - self._spent)

    def _drafting(self, rate: float) -> tuple[float, float]:
        """The seconds that drafting should save a sequence in a step, and the tokens that it gets."""
        if not self._draft:
            return 0.0, 1.0
        cost = self._row_cost + self._draft.seconds(self._streams) / self._streams
        chances = [rate**depth for depth in range(1, 9) if rate**depth * self._worth > cost]
        return sum(chances) * self._worth - len(chances) * cost, 1 + sum(chances)

    def _draft_seconds(self, rows: int, beside: int = 0) -> float:
        return self._draft.seconds(rows, beside) if self._draft else 0.0


class Forced:
    """`--speculate lookup` and `draft`: one proposer and one length, whatever they cost."""

    def __init__(self, *, lookup: bool) -> None:
        self._lookup = lookup
        self._length = 8 if lookup else _TYPICAL_GUESSES

    def begin(self, streams: int, rows: int) -> None:
        pass

    def prefers_lookup(self, survival: Sequence[float], draft_rate: float) -> bool:
        return self._lookup

    def worth_reading(self, lag: int, draft_rate: float, tokens_to_come: int) -> bool:
        return not self._lookup

    def may_probe(self, lag: int) -> bool:
        return False

    def draft_further(self, chances: Sequence[float], depth: int) -> list[int]:
        return list(range(len(chances))) if depth < self._length else []

    def trim(self, survivals: Sequence[Sequence[float]]) -> list[int]:
        return [min(len(survival), self._length) for survival in survivals]

    def end(self, tokens: int, seconds: float) -> None:
        pass
