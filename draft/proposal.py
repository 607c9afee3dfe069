"""The guesses for one sequence in one step."""

from collections.abc import Sequence

from outrider.draft.odds import Rate

MOST_GUESSES = 23


class Proposal:
    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.survival: list[float] = []  # the chance that a guess and all before it are right
        self.sent = 0  # how many the target checks
        self._rates: list[Sequence[Rate]] = []

    @property
    def alive(self) -> float:
        return self.survival[-1] if self.survival else 1.0

    @property
    def guesses(self) -> list[int]:
        return self.tokens[: self.sent]

    def add(self, token: int, rate: Rate, *others: Rate) -> None:
        """`rate` gives the guess its chance. It and the others learn from the outcome."""
        self.survival.append(self.alive * rate.value)
        self.tokens.append(token)
        self._rates.append((rate, *others))

    def learn(self, chosen: Sequence[int]) -> None:
        """The target's own last token also judges the first guess that was not sent, for free."""
        for guess, token, rates in zip(self.tokens, chosen, self._rates, strict=False):
            for rate in rates:
                rate.record(guess == token)
