import pytest
import torch
from transformers import AutoModelForCausalLM

from outrider.engines.local.kernels.choice import choose_kernels
from outrider.engines.local.kernels.interface import Batch, Span
from outrider.engines.local.kernels.reference import ReferenceKernels
from outrider.engines.local.kv.storage import KvStorage
from outrider.engines.local.models.architecture import read_architecture
from outrider.engines.local.models.checkpoint import Checkpoint
from outrider.engines.local.models.llama import Llama
from tests.support.checkpoints import SMOLLM, write_checkpoint
from tests.support.engines import Rig, prompt_of

SHAPES = {
    "grouped heads": {},
    "tied, in shards": {"tie_word_embeddings": True, "shard": "100KB"},
    "its own head size": {"head_dim": 24, "num_key_value_heads": 4},
    "another rotary base": {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}},
}


def logits_of(path, kernels, weights, tokens):
    checkpoint = Checkpoint(path)
    shape = read_architecture(checkpoint)
    cache = KvStorage([shape], torch.float32, 8, kernels.device).caches[0]
    attention = kernels.attention(cache, shape.rotary(128), shape.heads)
    batch = Batch([Span(tokens, 0, range(8), outputs=len(tokens))])
    return Llama(checkpoint, shape, kernels, weights).forward(batch, attention)


@pytest.mark.parametrize("shape", SHAPES)
@torch.no_grad()
def test_fp32_logits_agree_with_transformers(native, shape, tmp_path):
    path, tokens = write_checkpoint(tmp_path, **SHAPES[shape]), prompt_of(90)
    wanted = AutoModelForCausalLM.from_pretrained(path)(torch.tensor([tokens])).logits[0]
    for kernels in (native, ReferenceKernels(torch.device("cpu"))):
        torch.testing.assert_close(logits_of(path, kernels, "fp32", tokens), wanted, atol=1e-4, rtol=0)


@pytest.mark.smollm
@torch.no_grad()
def test_a_real_model_agrees_with_transformers():
    rig = Rig(SMOLLM, weights="fp32", kv_memory="32MiB")
    messages = [{"role": "user", "content": "Why is the sky blue?"}]
    prompt = rig.served.tokenizer.encode(rig.served.template.render(messages))
    model = AutoModelForCausalLM.from_pretrained(Checkpoint(SMOLLM).folder, dtype=torch.float32)
    whole = model.generate(torch.tensor([prompt]), max_new_tokens=40, do_sample=False)
    assert rig.ask(prompt, 40).ids == whole[0, len(prompt) :].tolist()

    wanted, kernels = model(whole).logits[0], choose_kernels("cpu", 2)
    torch.testing.assert_close(
        logits_of(SMOLLM, kernels, "fp32", whole[0].tolist()), wanted, atol=2e-3, rtol=0
    )
    for weights in ("int8", "bf16"):
        got = logits_of(SMOLLM, kernels, weights, whole[0].tolist()).log_softmax(-1)
        assert torch.nn.functional.kl_div(got, wanted.softmax(-1), reduction="batchmean") < 0.01
