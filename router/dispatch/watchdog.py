"""The timeouts of one attempt."""

import asyncio
from types import TracebackType

from outrider.engines.remote.failure import Failure, Kind
from outrider.router.config.schema import Timeouts


class Watchdog:
    """Raises a Failure inside its block. A token moves a number and sets no timer, which is much cheaper."""

    def __init__(self, timeouts: Timeouts, *, streamed: bool) -> None:
        self._timeouts = timeouts
        self._loop = asyncio.get_running_loop()
        self._total = self._loop.time() + timeouts.total
        self._due, self._cause = self._total, "total"
        self._timer: asyncio.TimerHandle | None = None
        self._wakes = 0.0
        if streamed:
            self._due, self._cause = self._loop.time() + timeouts.first_token, "first_token"

    async def __aenter__(self) -> "Watchdog":
        self._timeout = await asyncio.timeout(None).__aenter__()
        self._arm()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._timer:
            self._timer.cancel()
        try:
            await self._timeout.__aexit__(kind, error, trace)
        except TimeoutError:
            cause = "total" if self._total <= self._due else self._cause
            message = f"it passed its {cause} timeout of {getattr(self._timeouts, cause):g} s"
            raise Failure(Kind.SILENT, message, 504) from None

    def expect_token(self) -> None:
        self.allow(self._timeouts.stall)

    def allow(self, seconds: float) -> None:
        self._due, self._cause = self._loop.time() + seconds, "stall"
        if self._due < self._wakes:
            self._arm()

    def suspend(self) -> None:
        """While the client is slow to read, the upstream's silence is not its own."""
        self._due = self._total

    def _arm(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._wakes = min(self._due, self._total)
        self._timer = self._loop.call_at(self._wakes, self._wake)

    def _wake(self) -> None:
        if self._loop.time() + 0.002 < min(self._due, self._total):  # timers round to milliseconds
            self._arm()
        else:
            self._wakes = 0.0
            self._timeout.reschedule(0)
