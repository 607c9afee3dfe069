"""What this process has to tell the store about one tenant, and one turn at telling it. No I/O here.

A request has a Lease, and makes an Ask before each attempt. A tenant's Book sums the leases, and collects the
Dues of requests that have ended. A Turn takes all that to the Account, where the sum is this process's Hold.
"""

import asyncio

import msgspec

from outrider.router.state.interface import Line, Rows, Sums
from outrider.router.tenants.account import MINUTE, Account, Hold, Need, Quota, Refusal

LEASE_SECONDS = 10.0

_ACCOUNT = msgspec.json.Decoder(Account)


class Lease(msgspec.Struct):
    """One request's part of its process's hold."""

    tokens: int  # counted in the minute until it is settled: its prompt, and the most that it may write
    prompt: int = 0  # only this must fit, or a generous limit on output could never be admitted
    arrived: float | None = None  # once it is admitted
    amount: int = 0
    closed: bool = False


class Answer(msgspec.Struct, frozen=True):
    result: int | Refusal  # the output tokens that the attempt may have
    requests: int = 0  # in the last minute
    tokens: int = 0
    reset: float = 0.0  # seconds until that minute is empty


class Ask(msgspec.Struct, frozen=True):
    lease: Lease
    quota: Quota
    need: Need
    keeps: int  # of its last reservation, for what the client already has
    answer: "asyncio.Future[Answer | None]"  # none if the store is down


class Dues(msgspec.Struct):
    rows: dict[Line, Sums] = {}
    corrections: dict[float, int] = {}  # of tokens, by time of arrival


class Book:
    def __init__(self) -> None:
        self.requests = self.amount = 0  # over its open leases
        self.account = Account()  # as last seen
        self.seen = 0.0
        self.asks: list[Ask] = []
        self.waiters: list[asyncio.Future[None]] = []
        self.fresh = Dues()
        self.unconfirmed: list[tuple[int, Dues]] = []  # by the turn that first carried them

    def grant(self, lease: Lease, amount: int, now: float) -> None:
        if lease.closed:
            return
        if lease.arrived is None:
            lease.arrived = now
            self.requests += 1
        self.amount += amount - lease.amount
        lease.amount = amount

    def release(self, lease: Lease, tokens: int) -> None:
        if lease.arrived is not None and not lease.closed:
            self.requests -= 1
            self.amount -= lease.amount
            if more := tokens - lease.tokens:
                self.fresh.corrections[lease.arrived] = self.fresh.corrections.get(lease.arrived, 0) + more
        lease.closed = True

    def enter(self, line: Line, sums: Sums) -> None:
        self.fresh.rows[line] = self.fresh.rows[line] + sums if line in self.fresh.rows else sums


class Turn:
    """It states the hold whole, and numbers its dues. So a turn whose fate is unknown can be taken again."""

    def __init__(self, book: Book, owner: str, number: int, now: float) -> None:
        if book.fresh.rows or book.fresh.corrections:
            book.unconfirmed.append((number, book.fresh))
            book.fresh = Dues()
        self._book, self._owner, self._number, self._now = book, owner, number, now
        self._held = book.requests, book.amount
        self._asks, book.asks = [(ask, ask.lease.amount) for ask in book.asks if not ask.lease.closed], []
        self._waiters, book.waiters = book.waiters, []
        self._answers: list[Answer] = []
        self.found_damage = False

    def revise(self, stored: bytes | None) -> tuple[bytes, Rows]:
        try:
            account = self._account = _ACCOUNT.decode(stored) if stored else Account()
        except ValueError:  # it is left as it is, and must not stop other tenants' turns
            self.found_damage = True
            return stored or b"", []
        account.age(self._now)
        known = account.holds[self._owner].turn if self._owner in account.holds else 0
        rows: Rows = []
        for dues in (dues for number, dues in self._book.unconfirmed if number > known):
            rows += dues.rows.items()
            for arrived, tokens in dues.corrections.items():
                account.correct(arrived, tokens, self._now)
        for line, sums in rows:
            account.spent[line.day] = account.spent.get(line.day, 0) + sums.cost
        hold = account.holds[self._owner] = Hold(*self._held, self._now + LEASE_SECONDS, self._number)
        self._used = account.used() if self._asks else (0, 0)
        self._answers = [self._answer(account, hold, ask, held) for ask, held in self._asks]
        return msgspec.json.encode(account), rows

    def end(self, *, stored: bool) -> None:
        if stored:
            self._book.unconfirmed.clear()
            self._book.account, self._book.seen = self._account, self._now
        for number, (ask, _) in enumerate(self._asks):
            answer = self._answers[number] if stored else None
            if answer and isinstance(answer.result, int):
                self._book.grant(ask.lease, max(ask.keeps, ask.need.amount(answer.result)), self._now)
            if not ask.answer.done():
                ask.answer.set_result(answer)
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    def _answer(self, account: Account, hold: Hold, ask: Ask, held: int) -> Answer:
        arriving, now = ask.lease.arrived is None, self._now
        refusal = account.refuse_arrival(ask.quota, self._used, ask.lease.prompt, now) if arriving else None
        if isinstance(result := refusal or account.afford(ask.quota, ask.need, held, now), int):
            hold.amount += max(ask.keeps, ask.need.amount(result)) - held
            if arriving:
                hold.requests += 1
                account.count(1, ask.lease.tokens, now)
                self._used = self._used[0] + 1, self._used[1] + ask.lease.tokens
        return Answer(result, *self._used, account.minute[-1].at + MINUTE - now if account.minute else 0)
