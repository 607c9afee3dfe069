"""The rules of quota, through the turns that apply them. No store and no clock."""

import json
from concurrent.futures import Future

from hypothesis import given
from hypothesis import strategies as st

from outrider.engines.wire.chat import Usage
from outrider.policies import Price
from outrider.router.state.interface import Line, Sums
from outrider.router.tenants.account import Need, Quota, Refusal, day_of
from outrider.router.tenants.book import Ask, Book, Lease, Turn
from outrider.router.tenants.money import Rates, amount_of

NEW_YEAR = 1798761600.0  # 2027-01-01, 00:00 UTC


class World:
    """One tenant's stored account, and processes that take turns at it."""

    def __init__(self, **quota):
        self.quota, self.stored, self.now, self.turns = Quota(**quota), None, NEW_YEAR - 1000, 0
        self.books, self.ledger = {"a": Book(), "b": Book()}, Sums()

    def turn(self, owner, made=True, heard=True):
        self.turns += 1
        turn = Turn(self.books[owner], owner, self.turns, self.now)
        if made:
            self.stored, rows = turn.revise(self.stored)
            self.ledger = sum((sums for _, sums in rows), self.ledger)
        turn.end(stored=made and heard)

    def ask(self, amount=0, tokens=0, owner="a", need=None):
        ask = Ask(Lease(tokens, tokens), self.quota, need or Need(amount * 1000), 0, Future())
        self.books[owner].asks.append(ask)
        self.turn(owner)
        self.result = ask.answer.result().result
        return None if isinstance(self.result, Refusal) else ask.lease

    def settle(self, lease, cost=0, tokens=0, owner="a", **fate):
        self.books[owner].enter(Line(day_of(self.now), "t", "m", "v"), Sums(1, cost=cost))
        self.books[owner].release(lease, tokens)
        self.turn(owner, **fate)


STEPS = st.tuples(
    st.sampled_from("ab"), st.integers(0, 30), st.floats(0, 1), st.booleans(), st.booleans(), st.booleans()
)


@given(st.lists(STEPS, max_size=60))
def test_whatever_turns_are_lost_nothing_is_overspent_and_each_cost_counts_once(steps):
    world, running, charged = World(budget=100, concurrency=4), [], 0
    for owner, amount, share, settles, made, heard in steps:
        if settles and running:
            owner, lease = running.pop(amount % len(running))
            charged += (cost := int(lease.amount * share))
            world.settle(lease, cost, owner=owner, made=made, heard=heard)
        elif lease := world.ask(amount, owner=owner):
            running.append((owner, lease))
        assert charged + sum(lease.amount for _, lease in running) <= 100 and len(running) <= 4
    world.turn("a")
    world.turn("b")
    assert world.ledger.cost == charged


@given(st.lists(st.floats(0, 25), max_size=60))
def test_no_minute_holds_more_requests_than_the_limit_and_the_wait_is_enough(gaps):
    world, admitted = World(rpm=4), []
    for gap in gaps:
        world.now += gap
        if not world.ask():
            world.now += world.result.wait + 1e-3
            assert world.ask()
        admitted.append(world.now)
    assert all(later - earlier >= 60 - 1e-3 for earlier, later in zip(admitted, admitted[4:], strict=False))


def test_tokens_are_estimated_and_then_settled():
    world = World(tpm=100)
    lease = world.ask(tokens=90)
    assert not world.ask(tokens=20)
    world.settle(lease, tokens=10)
    world.settle(world.ask(tokens=20), tokens=500)
    assert (world.ask(tokens=1), world.result.wait) == (None, 60)
    assert (world.ask(tokens=101), world.result.wait) == (None, None)


def test_a_request_with_no_limit_gets_what_the_budget_still_allows_and_never_less_for_what_is_held():
    world, need = World(budget=100), Need(fixed=10_000, per_token=2000, tokens=999, flexible=True)
    lease = world.ask(need=need)
    assert (world.result, lease.amount) == (45, 100)
    assert (world.ask(need=need), world.result.limit) == (None, "held")
    world.settle(lease, cost=89)
    assert (world.ask(need=need), world.result.limit) == (None, "spent")


def test_a_budget_starts_again_with_its_day_or_month():
    for per, gap, renewed in [("day", 86400, True), ("month", 86400, False), ("month", 31 * 86400, True)]:
        world = World(budget=10, per=per)
        world.now = NEW_YEAR
        world.settle(world.ask(10), cost=10)
        world.now += gap - 1
        assert not world.ask(1)
        world.now += 1
        assert bool(world.ask(1)) == renewed


def test_a_hold_lapses_unless_its_process_renews_it():
    world = World(concurrency=1)
    world.ask()
    world.now += 8
    world.turn("a")
    world.now += 8
    assert not world.ask(owner="b")
    world.now += 3
    assert world.ask(owner="b")


def test_money_is_exact():
    assert amount_of(0.07) == 70_000_000
    assert Rates.of(Price(0.0375, 0.01, 0.3)).cost(Usage(3, 1, 7)) == 75 + 10 + 2100


def test_an_account_of_format_1_still_opens():
    world = World(budget=10, rpm=2)
    holds = {"gone": [1, 2, world.now + 5, 7]}
    world.stored = json.dumps(
        {"minute": [[world.now, 1, 5]], "spent": {"2026-12-02": 7}, "holds": holds}
    ).encode()
    assert [bool(world.ask(amount)) for amount in (2, 1, 0)] == [False, True, False]
