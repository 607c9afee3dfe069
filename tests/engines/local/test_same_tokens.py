"""One request and seed give the same answer, however the engine gets there."""

import pytest

from outrider.draft.verify.interface import Sampling
from outrider.engines.local.kv.prefix import PrefixIndex
from tests.support.checkpoints import SMOLLM
from tests.support.engines import Rig, prompt_of

SAMPLINGS = [
    Sampling(),
    Sampling(0.8, seed=1),
    Sampling(1.0, top_p=0.9, top_k=20, seed=2),
    Sampling(0.3, seed=3),
]
ORDERS = [
    {"prompt": prompt_of(5 + 19 * n, n, vocabulary=6), "sampling": SAMPLINGS[n % 4], "top_logprobs": n % 3}
    for n in range(8)
]


def together(rig, rows=64):
    answers = [rig.add(**order) for order in ORDERS]
    rig.drain(rows)
    return answers


@pytest.mark.parametrize("weights", ["int8", "bf16", "fp32"])
@pytest.mark.parametrize("speculate", ["off", "lookup", "draft", "auto"])
def test_alone_or_among_eight_and_cold_or_warm(native, tiny, tiny_draft, weights, speculate):
    plain = Rig(tiny, kernels=native, weights=weights, speculate="off")
    wanted = [plain.ask(**order).seen for order in ORDERS]
    rig = Rig(tiny, draft=tiny_draft, kernels=native, weights=weights, speculate=speculate)
    assert [answer.seen for answer in together(rig, rows=23)] == wanted
    warm = [rig.ask(**order) for order in ORDERS]
    assert [answer.seen for answer in warm] == wanted
    assert warm[-1].sequence.cached == 128
    if speculate == "draft":
        assert 0.2 < rig.counters.accepted_tokens / rig.counters.guessed_tokens < 0.9
    assert rig.counters.guessed_tokens or speculate in ("off", "auto")


def test_preemption_changes_nothing(tiny, tiny_draft):
    wanted = [answer.seen for answer in together(Rig(tiny, speculate="off"))]
    rig = Rig(tiny, draft=tiny_draft, speculate="draft", kv_memory=13 * 8192)
    assert [answer.seen for answer in together(rig)] == wanted
    assert rig.engine.scheduler.preemptions > 0


def test_a_constant_hash_changes_nothing(tiny):
    wanted = [answer.seen for answer in together(Rig(tiny))]
    rig = Rig(tiny, index=PrefixIndex(lambda data, seed: 7))
    assert [rig.ask(**order).seen for order in ORDERS * 2] == wanted * 2


@pytest.mark.parametrize(("length", "cached"), [(15, 0), (16, 0), (17, 16), (32, 16), (33, 32)])
def test_a_prompt_at_the_edge_of_a_block_is_right_twice(tiny, tiny_draft, length, cached):
    rig = Rig(tiny, draft=tiny_draft, speculate="draft")
    first, second = rig.ask(prompt_of(length)), rig.ask(prompt_of(length))
    assert first.seen == second.seen == Rig(tiny, speculate="off").ask(prompt_of(length)).seen
    assert (first.sequence.cached, second.sequence.cached) == (0, cached)


@pytest.mark.smollm
def test_a_real_model_answers_alike_under_every_proposer():
    seen = []
    for speculate in ("off", "lookup", "draft"):
        rig = Rig(SMOLLM, draft=SMOLLM, speculate=speculate, kv_memory="64MiB")
        messages = [{"role": "user", "content": "Repeat three times: the rain in Spain stays in the plain."}]
        prompt = rig.served.tokenizer.encode(rig.served.template.render(messages))
        answers = [rig.add(prompt, sampling=sampling) for sampling in SAMPLINGS]
        rig.drain()
        seen.append([answer.seen for answer in answers])
        assert (rig.counters.accepted_tokens > 0) == (speculate != "off")
    assert seen[0] == seen[1] == seen[2]
