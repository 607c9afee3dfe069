"""A tenant's account, and the rules of quota. No I/O, and times are passed in.

An Account is stored as JSON, so a change to its fields is a change of the state's format.
"""

from functools import lru_cache
from time import gmtime, strftime
from typing import Literal

import msgspec

from outrider.router.tenants.money import FINER, rounded_up

MINUTE = 60.0
_FORGET_SECONDS = 24 * 3600


class Quota(msgspec.Struct, frozen=True):
    rpm: int | None = None
    tpm: int | None = None
    concurrency: int | None = None
    budget: int | None = None
    per: Literal["day", "month"] = "month"


class Need(msgspec.Struct, frozen=True):
    """The worst that one attempt may cost."""

    fixed: int = 0  # for its input, in a price's units
    per_token: int = 0
    tokens: int = 0  # of output
    flexible: bool = False  # fewer would do, since the request set no limit

    def amount(self, tokens: int) -> int:
        return rounded_up(self.fixed + self.per_token * tokens)


class Refusal(msgspec.Struct, frozen=True):
    """`held` is a budget that running requests have reserved, and `spent` one that is gone."""

    limit: Literal["rpm", "tpm", "concurrency", "held", "spent"]
    wait: float | None = None  # none if waiting will not help


class Second(msgspec.Struct, array_like=True):
    at: float  # its latest arrival
    requests: int = 0
    tokens: int = 0


class Hold(msgspec.Struct, array_like=True):
    """All that one process has running. It lapses unless the process renews it."""

    requests: int
    amount: int
    expires: float
    turn: int  # the last of the process's turns that the account has taken in


class Account(msgspec.Struct):
    minute: list[Second] = []
    spent: dict[str, int] = {}  # by day, for this month
    holds: dict[str, Hold] = {}

    def age(self, now: float) -> None:
        while self.minute and self.minute[0].at <= now - MINUTE:
            del self.minute[0]
        month = day_of(now)[:7]  # which sorts before its own days, and after all earlier ones
        if self.spent and min(self.spent) < month:
            self.spent = {day: amount for day, amount in self.spent.items() if day > month}
        for owner, hold in list(self.holds.items()):
            if hold.expires < now - _FORGET_SECONDS:
                del self.holds[owner]
            elif hold.expires < now:
                hold.requests = hold.amount = 0

    def used(self) -> tuple[int, int]:
        """Requests and tokens in the last minute."""
        return sum([each.requests for each in self.minute]), sum([each.tokens for each in self.minute])

    def left(self, quota: Quota, now: float) -> int:
        period = day_of(now) if quota.per == "day" else day_of(now)[:7]
        return (quota.budget or 0) - sum(
            [amount for day, amount in self.spent.items() if day.startswith(period)]
        )

    def refuse_arrival(self, quota: Quota, used: tuple[int, int], tokens: int, now: float) -> Refusal | None:
        if quota.rpm is not None and used[0] >= quota.rpm:
            return Refusal("rpm", self._wait([each.requests for each in self.minute], quota.rpm - 1, now))
        if quota.tpm is not None and used[1] + tokens > quota.tpm:
            return Refusal("tpm", self._wait([each.tokens for each in self.minute], quota.tpm - tokens, now))
        if (
            quota.concurrency is not None
            and sum([h.requests for h in self.holds.values()]) >= quota.concurrency
        ):
            return Refusal("concurrency", 1)
        return None

    def afford(self, quota: Quota, need: Need, already_held: int, now: float) -> int | Refusal:
        """The output tokens that the attempt may have. What others only hold never shortens it."""
        if quota.budget is None or not need.amount(need.tokens):
            return need.tokens
        left, tokens = self.left(quota, now), need.tokens
        if need.flexible and need.per_token:
            tokens = max(1, min(tokens, (left * FINER - need.fixed) // need.per_token))
        if need.amount(tokens) > left:
            return Refusal("spent")
        if need.amount(tokens) > left - sum([hold.amount for hold in self.holds.values()]) + already_held:
            return Refusal("held", 1)
        return tokens

    def count(self, requests: int, tokens: int, now: float) -> None:
        if not self.minute or int(self.minute[-1].at) < int(now):
            self.minute.append(Second(now))
        latest = self.minute[-1]
        latest.at = max(latest.at, now)
        latest.requests += requests
        latest.tokens += tokens

    def correct(self, arrived: float, tokens: int, now: float) -> None:
        """Settles an estimate. More tokens count from now, and fewer come off its second of arrival."""
        if tokens > 0:
            self.count(0, tokens, now)
        elif arrived > now - MINUTE and (then := next((s for s in self.minute if s.at >= arrived), None)):
            then.tokens = max(0, then.tokens + tokens)

    def _wait(self, counts: list[int], room: int, now: float) -> float | None:
        """Until no more than `room` is left in the minute."""
        total = sum(counts)
        for second, count in zip(self.minute, counts, strict=True):
            if (total := total - count) <= room:
                return second.at + MINUTE - now
        return None


def day_of(now: float) -> str:
    return _date(int(now // 86400))


@lru_cache(4)
def _date(day: int) -> str:
    return strftime("%Y-%m-%d", gmtime(day * 86400))
