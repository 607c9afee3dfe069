from collections import Counter
from itertools import product

import pytest
import torch
from scipy.stats import chisquare
from transformers import LlamaForCausalLM

from outrider.draft.verify.interface import Sampling
from outrider.engines.local.kernels.reference import ReferenceKernels
from tests.support.checkpoints import blurred_copy, edited_copy, letter_tokenizer, write_checkpoint
from tests.support.engines import Rig, prompt_of

PROMPT = prompt_of(20, vocabulary=26)


@pytest.fixture(scope="module")
def letters(tmp_path_factory):
    """A model that writes a letter a token. Its first ten after PROMPT all differ."""
    tokenizer = letter_tokenizer([chr(0x4E00 + n) for n in range(300)])
    path = write_checkpoint(tmp_path_factory.mktemp("letters"), tokenizer=tokenizer)
    assert len(set(Rig(path).ask(PROMPT, 10).text)) == 10
    return path


def perfect(path, **options):
    """The draft is the target, so after the first token each step takes a run of five."""
    return Rig(path, draft=path, speculate="draft", **options)


def test_draws_through_a_draft_have_the_targets_distribution(tmp_path):
    tokenizer = letter_tokenizer("abcde")
    target = write_checkpoint(tmp_path / "target", tokenizer=tokenizer, initializer_range=0.08)
    draft = blurred_copy(target, tmp_path / "draft", noise=0.05)
    model, prompt, draws = LlamaForCausalLM.from_pretrained(target), [0, 3, 1], 4000

    def chances(tokens):
        top = (model(torch.tensor([tokens])).logits[0, -1].detach() / 0.9).topk(4)
        shares = top.values.softmax(0)
        shares[shares.cumsum(0) - shares >= 0.8] = 0
        return dict(zip(top.indices.tolist(), (shares / shares.sum()).tolist(), strict=True))

    wanted = {}
    for run in product(range(5), repeat=3):
        steps = [chances([*prompt, *run[:n]]).get(run[n], 0) for n in range(3)]
        if all(steps):
            wanted[run] = steps[0] * steps[1] * steps[2]
    rig = Rig(target, draft=draft, speculate="draft", weights="fp32")
    answers = [rig.add(prompt, 3, sampling=Sampling(0.9, top_p=0.8, top_k=4, seed=n)) for n in range(draws)]
    rig.drain(rows=512)
    counts = Counter(tuple(answer.ids) for answer in answers)
    assert 0.2 < rig.counters.accepted_tokens / rig.counters.guessed_tokens < 0.9
    assert set(counts) <= set(wanted)
    expected = [draws * chance / sum(wanted.values()) for chance in wanted.values()]
    assert chisquare([counts[run] for run in wanted], expected).pvalue > 0.001


def test_an_end_token_inside_an_accepted_run_ends_everything_there(letters, tmp_path):
    whole = Rig(letters).ask(PROMPT, 10)
    answer = perfect(edited_copy(letters, tmp_path, eos_token_id=whole.ids[3])).ask(PROMPT)
    assert len(answer.updates) == 2
    assert answer.seen == (whole.ids[:4], whole.text[:3], whole.seen[2][:3], "stop")


@pytest.mark.parametrize("max_tokens", [3, 5, 40])
def test_a_stop_string_inside_an_accepted_run_ends_everything_there(letters, max_tokens):
    whole = Rig(letters).ask(PROMPT, 10)
    answer = perfect(letters).ask(PROMPT, max_tokens, stop=(whole.text[2],))
    assert len(answer.updates) == 2
    assert answer.seen == (whole.ids[:3], whole.text[:2], whole.seen[2][:3], "stop")


def test_a_stop_string_that_spans_two_steps_is_never_shown(letters):
    whole = Rig(letters).ask(PROMPT, 10)
    assert perfect(letters).ask(PROMPT, stop=(whole.text[4:8],)).text == whole.text[:4]
    assert perfect(letters).ask(PROMPT, 6, stop=(whole.text[4:8],)).text == whole.text[:6]


@pytest.mark.parametrize("prompt_length", [20, 500])
def test_max_tokens_is_never_passed_even_at_the_end_of_the_context(tiny, prompt_length):
    rig = perfect(tiny, kv_memory=32 * 8192)
    assert rig.served.about.context == 512
    for limit in range(1, 13):
        answer = rig.ask(prompt_of(prompt_length), limit)
        assert (len(answer.ids), answer.finish) == (limit, "length")


@pytest.mark.parametrize(("target_size", "draft_size"), [(320, 258), (258, 384)])
def test_vocabularies_may_be_padded_differently(tmp_path, target_size, draft_size):
    target = write_checkpoint(tmp_path / "target", vocab_size=target_size)
    draft = write_checkpoint(tmp_path / "draft", vocab_size=draft_size, max_position_embeddings=32)
    order = {"max_tokens": 60, "sampling": Sampling(2.0, seed=1)}
    answer = Rig(target, draft=draft, speculate="draft").ask(PROMPT, **order)
    assert answer.seen == Rig(target, speculate="off").ask(PROMPT, **order).seen
    assert max(answer.ids) < 258


class TestADraftThatIsTheTargetIsAlwaysRight:
    def assert_perfect(self, rig):
        assert rig.counters.accepted_tokens == rig.counters.guessed_tokens > 20

    def test_cold_and_after_a_cache_hit(self, tiny):
        rig = perfect(tiny)
        first = rig.ask(prompt_of(100), sampling=Sampling(1.0, seed=5))
        assert rig.ask([*first.sequence.tokens, 1, 2]).sequence.cached == 128
        self.assert_perfect(rig)

    def test_after_a_hit_on_blocks_that_the_draft_never_read(self, tiny):
        rig = perfect(tiny)
        rig.ask(prompt_of(100), max_tokens=1)
        assert rig.ask(prompt_of(100)).sequence.cached == 96
        self.assert_perfect(rig)

    def test_after_preemption(self, tiny):
        rig = perfect(tiny, kv_memory=10 * 8192)
        for seed in range(4):
            rig.add(prompt_of(30, seed), 90)
        rig.drain()
        assert rig.engine.scheduler.preemptions > 0
        self.assert_perfect(rig)

    def test_after_a_spell_without_speculation(self, tiny):
        rig = perfect(tiny)
        speculator = rig.engine._speculator
        answer = rig.add(PROMPT, 200)
        while not answer.finish:
            paused = 30 < len(answer.ids) < 110
            rig.engine._speculator = None if paused else speculator
            rig.step()
        self.assert_perfect(rig)


@pytest.mark.triton
def test_the_engine_gives_the_same_answer_on_triton_verification(tiny, tiny_draft):
    from outrider.draft.verify.triton import verify_triton

    order = {"max_tokens": 12, "sampling": Sampling(0.8, top_k=30, seed=4)}
    kernels = ReferenceKernels(torch.device("cpu"), verify_triton)
    answer = Rig(tiny, draft=tiny_draft, speculate="draft", weights="fp32", kernels=kernels).ask(
        PROMPT, **order
    )
    assert answer.ids == Rig(tiny, speculate="off", weights="fp32").ask(PROMPT, **order).ids
