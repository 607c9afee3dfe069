"""The one task that talks to the store. All that comes up during a turn goes into the next, as a group."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from time import time

import structlog

from outrider.router.state.interface import PATIENCE, Store, StoreDown
from outrider.router.tenants.book import LEASE_SECONDS, Book, Turn
from outrider.router.tenants.tenant import OPERATOR

log = structlog.get_logger()

_RETRY_SECONDS = 0.5
_MOST_A_TURN = 500  # tenants, so that a backlog cannot outlast the patience


class Bookkeeper:
    def __init__(self, store: Store, clock: Callable[[], float] = time) -> None:
        self.books: defaultdict[str, Book] = defaultdict(Book)
        self.is_down = False
        self.clock = clock
        self._store = store
        self._owner = secrets.token_hex(6)
        self._numbers = count(1)
        self._due: dict[str, None] = {}  # tenants, in order
        self._wake = asyncio.Event()

    async def __aenter__(self) -> "Bookkeeper":
        try:
            await self._store.open()
        except StoreDown as error:
            self._went_down(error)
            self.mark(OPERATOR)  # so that it is tried again
        self._tasks = [asyncio.create_task(work) for work in (self._keep(), self._renew())]
        return self

    async def __aexit__(self, *error: object) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(2 * PATIENCE):
                while self._unrecorded():
                    await asyncio.sleep(0.01)
        for task in self._tasks:
            task.cancel()
        for book in self._unrecorded():  # the log is all that can keep it now
            for dues in (book.fresh, *(dues for _, dues in book.unconfirmed)):
                for line, sums in dues.rows.items():
                    log.error("this usage may be missing from the ledger", line=line, sums=sums)
        await self._store.close()

    def mark(self, tenant: str) -> Book:
        """The tenant's book, which will have a turn."""
        self._due[tenant] = None
        self._wake.set()
        return self.books[tenant]

    async def flush(self, tenant: str) -> None:
        """Waits for the tenant's next turn, unless the store is down."""
        if not self.is_down:
            self.mark(tenant).waiters.append(waiter := asyncio.get_running_loop().create_future())
            await waiter

    async def _keep(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            while self._due:
                if not await self._take_turns():
                    await asyncio.sleep(_RETRY_SECONDS)

    async def _take_turns(self) -> bool:
        tenants = list(self._due)[:_MOST_A_TURN]
        number, now = next(self._numbers), self.clock()
        turns = {tenant: Turn(self.books[tenant], self._owner, number, now) for tenant in tenants}
        for tenant in tenants:
            del self._due[tenant]
        try:
            await self._store.update({tenant: turn.revise for tenant, turn in turns.items()})
        except Exception as error:  # whatever it is, requests must not wait on a task that has died
            self._went_down(error)
            self._fail(turns)
            return False
        if self.is_down:
            self.is_down = False
            log.warning("the state store is back")
        for tenant, turn in turns.items():
            if turn.found_damage:
                log.error("a stored account is damaged. Delete it to start it afresh.", tenant=tenant)
            turn.end(stored=not turn.found_damage)
        return True

    def _fail(self, turns: dict[str, Turn]) -> None:
        """Those who came meanwhile are not made to wait for another try."""
        number, now = next(self._numbers), self.clock()
        for turn in [*turns.values(), *(Turn(self.books[t], self._owner, number, now) for t in self._due)]:
            turn.end(stored=False)
        self._due |= dict.fromkeys(turns)

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 4)
            for tenant in [tenant for tenant, book in self.books.items() if book.requests]:
                self.mark(tenant)

    def _unrecorded(self) -> list[Book]:
        return [book for book in self.books.values() if book.fresh.rows or book.unconfirmed]

    def _went_down(self, error: Exception) -> None:
        if not self.is_down:
            log.error("the state store is down", cause=str(error) or repr(error))
        self.is_down = True
