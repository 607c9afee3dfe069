"""A circuit breaker. Times are passed in."""

_FAILURES_TO_OPEN = 5
_FIRST_PAUSE = 2.0
_LONGEST_PAUSE = 16.0


class Breaker:
    """Opens after failures in a row. Then one call goes through after each pause, until one succeeds."""

    def __init__(self) -> None:
        self._failures = 0
        self._pause = _FIRST_PAUSE
        self._next_probe = 0.0

    @property
    def is_open(self) -> bool:
        return self._failures >= _FAILURES_TO_OPEN

    def wait(self, now: float) -> float:
        """Seconds until a call may go through."""
        return max(0.0, self._next_probe - now) if self.is_open else 0.0

    def begin(self, now: float) -> None:
        if self.is_open:
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
            self._next_probe = now + self._pause

    def answer(self) -> None:
        """A stream has begun. Calls may flow again, but one more failure opens the breaker."""
        self._failures = min(self._failures, _FAILURES_TO_OPEN - 1)

    def succeed(self) -> None:
        self._failures, self._pause = 0, _FIRST_PAUSE

    def fail(self, now: float) -> None:
        self._failures += 1
        if self._failures == _FAILURES_TO_OPEN:
            self._next_probe = now + self._pause
