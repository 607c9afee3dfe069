"""What a model's step costs on this machine, by the number of rows in it."""

from collections.abc import Callable, Mapping
from itertools import pairwise

_CALIBRATED_ROWS = (1, 4, 8, 12, 24, 48)
_WIDE = 32  # wider steps are mostly prompts, and drift apart from the narrow ones
_FEWEST_PROMPT_ROWS = 36  # wide, so that such steps keep the estimate current
_SMOOTHING = 0.15
_MOST_SURPRISE = 2.0  # so that one stall moves the estimate little


class StepCost:
    """The curve's shape is measured at start-up. Its height follows the steps that really run."""

    def __init__(self, seconds_by_rows: Mapping[int, float]) -> None:
        self._points: list[tuple[int, float]] = []
        ceiling = float("inf")
        for rows, seconds in sorted(seconds_by_rows.items(), reverse=True):
            ceiling = min(ceiling * 0.999, seconds)  # noise only ever slows, and no row is free
            self._points.insert(0, (rows, ceiling))
        self._narrow = self._wide = 1.0

    @classmethod
    def measure(cls, time_step: Callable[[int], float], most_rows: int) -> "StepCost":
        sizes = sorted({min(rows, most_rows) for rows in _CALIBRATED_ROWS})
        rounds = [[time_step(rows) for rows in sizes] for _ in range(3)]
        return cls(dict(zip(sizes, map(min, *rounds), strict=True)))

    def seconds(self, rows: int, beside: int = 0) -> float:
        """The cost of a step of `rows`, or of adding them to a step that has rows `beside` them."""
        scale = self._wide if (beside or rows) > _WIDE else self._narrow
        return scale * (self._shape(beside + rows) - self._shape(beside))

    def rows_within(self, seconds: float) -> int:
        rows, cost = self._points[-1]
        return max(_FEWEST_PROMPT_ROWS, int(seconds / (self._wide * cost / rows)))

    def observe(self, rows: int, seconds: float) -> None:
        surprise = min(max(seconds / self.seconds(rows), 1 / _MOST_SURPRISE), _MOST_SURPRISE)
        if rows > _WIDE:
            self._wide *= surprise**0.5  # these are few and long, so each says more
        else:
            self._narrow *= surprise**_SMOOTHING

    def _shape(self, rows: int) -> float:
        if not rows:
            return 0.0
        for (low, cheap), (high, dear) in pairwise(self._points):
            if rows <= high:
                return cheap + (dear - cheap) * (rows - low) / (high - low)
        most, cost = self._points[-1]
        return cost * rows / most
