import sys

import pytest
from structlog.testing import capture_logs

from outrider.engines.local.loading import load
from outrider.engines.wire.errors import SetupError
from outrider.engines.wire.options import LocalModel
from tests.support.checkpoints import edited_copy, letter_tokenizer, write_checkpoint
from tests.support.engines import Rig, prompt_of


def refusal(path, **options):
    with pytest.raises(SetupError) as caught:
        load({"tiny": LocalModel(path=str(path), **options)})
    return str(caught.value)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}, "GPT2LMHeadModel"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "rotary scaling of type 'yarn'"),
        ({"attention_bias": True}, "attention_bias"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"head_dim": 512}, "head size"),
        ({"hidden_size": "big"}, "hidden_size"),
        ({"num_hidden_layers": 3}, "no tensor model.layers.2"),
        ({"intermediate_size": 100}, "calls for floats [100, 64]"),
        ({"vocab_size": 100}, "vocab_size is 100"),
    ],
)
def test_a_model_that_cannot_run_is_refused_with_the_cause(tiny, tmp_path, changes, cause):
    assert cause in refusal(edited_copy(tiny, tmp_path, **changes))


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_cut_or_missing_file_is_named(tiny, tmp_path, file):
    edited_copy(tiny, tmp_path)
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:-20])
    assert f"cannot read {file}" in refusal(tmp_path)
    (tmp_path / file).unlink()
    assert f"has no {file}" in refusal(tmp_path)


def test_other_mistakes_are_named(tiny, tmp_path):
    assert "not found" in refusal(tmp_path / "nowhere")
    assert "less than one block" in refusal(tiny, kv_memory="1kB")
    assert "cuda:99 is not available" in refusal(tiny, device="cuda:99")
    assert "no chat template" in refusal(
        edited_copy(tiny, tmp_path, "tokenizer_config.json", chat_template=None)
    )
    stranger = write_checkpoint(tmp_path / "stranger", tokenizer=letter_tokenizer("abc"))
    assert "different tokenizers" in refusal(tiny, draft=stranger)


def test_a_small_pool_lowers_the_context_and_says_so(tiny):
    with capture_logs() as logs:
        assert Rig(tiny, kv_memory=5 * 4096).served.about.context == 80
    assert [(log["context"], log["full_context"]) for log in logs if "lowered" in log["event"]] == [(80, 512)]


def test_a_checkpoint_that_both_serves_and_drafts_is_loaded_once(tiny, tiny_draft):
    with capture_logs() as logs:
        load({"small": LocalModel(path=tiny_draft), "large": LocalModel(path=tiny, draft=tiny_draft)})
    assert [log["checkpoint"] for log in logs if log["event"] == "loading"] == [tiny_draft, tiny]


def test_without_the_extension_the_reference_serves_with_a_warning(tiny, monkeypatch):
    wanted = Rig(tiny, weights="fp32").ask(prompt_of(20)).ids
    monkeypatch.setitem(sys.modules, "outrider.engines.local.kernels.cpu.native", None)
    with capture_logs() as logs:
        rig = Rig(tiny, draft=tiny, weights="fp32", speculate="draft")
    assert "C extension is missing" in logs[0]["cause"]
    assert rig.served.about.kernels == "torch reference"
    assert rig.ask(prompt_of(20)).ids == wanted
