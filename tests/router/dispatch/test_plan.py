from dataclasses import dataclass

from hypothesis import given
from hypothesis import strategies as st

from outrider.engines.remote.failure import Failure, Kind
from outrider.router.dispatch.plan import Plan
from outrider.router.models.breaker import Breaker


@dataclass(eq=False)
class Model:
    retries: int = 1
    context: int | None = None


FAILURES = st.tuples(st.sampled_from(Kind), st.none() | st.floats(0, 30), st.booleans())


@given(st.lists(st.integers(0, 3), min_size=1, max_size=5), st.lists(FAILURES, min_size=12, max_size=12))
def test_whatever_fails_a_request_has_one_budget_of_retries_and_waiting(retries, failures):
    plan, attempts, waited = Plan([Model(count) for count in retries], list), 0, 0
    while plan.queue:
        kind, retry_after, elsewhere = failures[attempts]
        failure = Failure(kind, "")
        failure.retry_after = retry_after
        waited += plan.pause_before(plan.queue[0])
        plan.failed(plan.queue[0], failure, elsewhere=elsewhere)
        attempts += 1
    assert attempts <= len(retries) + 3
    assert waited <= 10


def test_a_wait_is_never_shorter_than_the_upstream_asked_for():
    plan, failure = Plan([model := Model()], list), Failure(Kind.BUSY, "")
    failure.retry_after = 2
    plan.failed(model, failure, elsewhere=False)
    assert 2 <= plan.pause_before(model) <= 2.1


def test_a_breaker_lets_one_probe_through_and_waits_longer_each_time():
    breaker = Breaker()
    for _ in range(50):
        breaker.fail(now=0)
    assert (breaker.wait(1), breaker.wait(2)) == (1, 0)
    breaker.begin(2)
    assert breaker.wait(2) == 4
    breaker.succeed()
    breaker.fail(3)
    assert breaker.wait(3) == 0
