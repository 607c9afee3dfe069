from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from outrider.engines.local.kernels.choice import choose_kernels
from outrider.engines.local.kv.pool import Budget
from outrider.engines.local.loading import Builder
from outrider.engines.local.loop import StepLoop
from tests.support.checkpoints import blurred_copy
from tests.support.engines import Rig, prompt_of

BLOCK_BYTES = 8192  # of the tiny model with its draft


def cached_blocks(rig):
    """The target's keys and values in each block of the prefix index, and the draft's where it has them."""
    cache = rig.engine.cache
    target, draft = (
        runner._attention._tensors[0] for runner in (rig.engine._target, rig.engine._drafter._runner)
    )
    prefixes = cache._index._by_block.values()
    found = {(prefix, "target"): target[prefix.block].clone() for prefix in prefixes}
    return found | {(p, "draft"): draft[p.block].clone() for p in prefixes if p.block in cache._drafted}


ARRIVE = st.tuples(st.just("arrive"), st.integers(0, 2), st.integers(1, 70), st.integers(1, 40))
EVENTS = st.one_of(
    ARRIVE,
    ARRIVE,
    st.tuples(st.just("abort"), st.integers(0, 99)),
    st.tuples(st.just("step"), st.integers(1, 60)),
)


def test_random_traffic_leaks_no_block_and_overwrites_nothing_cached(tiny, tiny_draft):
    plain = Rig(tiny, speculate="off")
    wanted = cache(lambda family, length: plain.ask(prompt_of(70, family)[:length]).ids)
    preemptions = []

    @settings(max_examples=60)
    @given(st.integers(7, 14), st.lists(EVENTS, min_size=10, max_size=40))
    def check(blocks, events):
        rig = Rig(tiny, draft=tiny_draft, speculate="draft", kv_memory=blocks * BLOCK_BYTES, max_running=5)
        answers, seen = [], {}

        def step(rows):
            worked = rig.step(rows)
            assert rig.pool.used == len({b for s in rig.engine.scheduler.running for b in s.table.blocks})
            for key, contents in cached_blocks(rig).items():
                assert torch.equal(seen.setdefault(key, contents), contents)
            return worked

        for kind, *numbers in events:
            if kind == "arrive":
                family, length, limit = numbers
                answers.append(
                    (rig.add(prompt_of(70, family)[:length], limit), wanted(family, length)[:limit])
                )
            elif kind == "abort" and answers:
                answers[numbers[0] % len(answers)][0].sequence.aborted = True
            elif kind == "step":
                step(numbers[0])
        while step(32):
            pass
        assert rig.pool.used == rig.engine.load == 0
        for answer, ids in answers:
            assert answer.ids == (ids[: len(answer.ids)] if answer.sequence.aborted else ids)
        preemptions.append(rig.engine.scheduler.preemptions)

    check()
    assert sum(preemptions) > 20


STAGES = {
    "queued": lambda s: not s.table.blocks and not s.preempted,
    "in prefill": lambda s: s.computed and not s.generated,
    "in speculation": lambda s: s.drafted,
    "preempted": lambda s: s.preempted and not s.table.blocks,
}


@pytest.mark.parametrize("stage", STAGES)
def test_an_abort_gives_every_block_back(tiny, stage):
    rig = Rig(tiny, draft=tiny, speculate="draft", kv_memory=8 * BLOCK_BYTES)
    stays, leaves = rig.add(prompt_of(30, 1), 90), rig.add(prompt_of(30, 2), 90)
    while not STAGES[stage](leaves.sequence):
        assert rig.step(rows=12)
    leaves.sequence.aborted = True
    rig.drain()
    assert (stays.finish, leaves.finish, rig.pool.used) == ("length", None, 0)


def test_a_long_prompt_stalls_neither_a_stream_nor_a_short_prompt(tiny):
    rig = Rig(tiny, speculate="off")
    stream = rig.add(prompt_of(3), 100)
    rig.step()
    long, short = rig.add(prompt_of(400, 1)), rig.add(prompt_of(20, 2))
    for _ in range(3):
        rig.step(rows=33)
    assert (len(stream.ids), len(short.ids), long.sequence.computed) == (4, 2, 75)


def test_prompts_that_arrive_together_compute_their_prefix_once(tiny):
    rig = Rig(tiny)
    answers = [rig.add([*prompt_of(200), n]) for n in range(4)]
    rig.drain()
    assert sum(answer.sequence.cached for answer in answers) >= 3 * 160


def test_another_salt_finds_nothing_cached(tiny):
    rig = Rig(tiny)
    assert [rig.ask(prompt_of(40), salt=salt).sequence.cached for salt in ("a", "b", "", "a")] == [
        0,
        0,
        0,
        32,
    ]


def test_a_step_that_fails_ends_the_requests_in_it_and_no_others(tiny):
    rig = Rig(tiny, max_running=1)
    broken, fine = rig.add([9999]), rig.add(prompt_of(5))
    rig.drain()
    assert (broken.finish, fine.finish, rig.pool.used) == ("error", "length", 0)


def test_steps_that_keep_failing_end_the_worker(tiny):
    rig = Rig(tiny, max_running=1)
    for _ in range(3):
        rig.add([9999])
    with pytest.raises(IndexError):
        rig.drain()


@pytest.mark.parametrize("weights", ["int8", "bf16"])
def test_damaged_weights_give_an_error_and_no_answer(tiny, tmp_path, weights):
    answer = Rig(blurred_copy(tiny, tmp_path, noise=torch.nan), weights=weights).ask(prompt_of(5))
    assert (answer.finish, answer.ids) == ("error", [])


def test_models_take_turns_by_the_time_that_they_use(tiny):
    dear, cheap = Rig(tiny, speculate="off"), Rig(tiny, speculate="off")
    answers = [rig.add(prompt_of(5), 400) for rig in (dear, cheap)]
    loop = StepLoop([dear.engine, cheap.engine], clock=lambda: 4 * len(answers[0].ids) + len(answers[1].ids))
    for _ in range(100):
        loop.take_turn()
    assert [len(answer.ids) for answer in answers] == [20, 80]


def test_two_models_borrow_from_one_budget_and_both_finish(tiny, tiny_draft):
    size = 10 * BLOCK_BYTES
    builder = Builder(choose_kernels("cpu", 2), budget := Budget(size))
    rigs = [Rig(tiny, draft=draft, builder=builder, kv_memory=size) for draft in (tiny_draft, None)]
    answers = [rig.add(prompt_of(60, n), 80) for n in range(3) for rig in rigs]
    while any(rig.engine.load for rig in rigs):
        assert any([rig.step() for rig in rigs])  # noqa: C419
        assert budget.resident <= size
    alone = Rig(tiny)
    assert [a.ids for a in answers] == [alone.ask(prompt_of(60, n), 80).ids for n in range(3) for _ in rigs]


def test_an_interactive_request_takes_a_batch_requests_place_and_has_the_step_to_itself(tiny):
    rig = Rig(tiny, speculate="off", max_running=2)
    flood = [rig.add(prompt_of(30, n), 20, batch=True) for n in range(6)]
    rig.step()
    urgent = rig.add(prompt_of(60, 9), 20)
    rig.step()
    assert [len(answer.ids) for answer in (urgent, *flood)] == [1, 1, 1, 0, 0, 0, 0]
    rig.drain()
    assert [answer.ids for answer in flood] == [Rig(tiny).ask(prompt_of(30, n), 20).ids for n in range(6)]


def test_tenants_get_equal_places_and_equal_rows_however_much_each_sends(tiny):
    rig = Rig(tiny, speculate="off", max_running=4)
    greedy = [rig.add(prompt_of(400, n), tenant="greedy") for n in range(10)]
    rig.step()
    modest = [rig.add(prompt_of(400, n), tenant="modest") for n in range(10, 13)]
    before = sum(answer.sequence.computed for answer in greedy)
    rig.step()
    assert [sequence.order.tenant for sequence in rig.engine.scheduler.running].count("modest") == 2
    assert sum(a.sequence.computed for a in modest) == sum(a.sequence.computed for a in greedy) - before == 32
