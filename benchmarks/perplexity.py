"""What a weight format costs in quality: perplexity on the engine's own kernels, beside fp32."""

import argparse
import json
from math import exp
from pathlib import Path

import torch

from outrider.engines.local.kernels.choice import choose_kernels, default_threads
from outrider.engines.local.kernels.interface import BLOCK, Batch, Span
from outrider.engines.local.kv.storage import KvStorage
from outrider.engines.local.models.architecture import read_architecture
from outrider.engines.local.models.checkpoint import Checkpoint
from outrider.engines.local.models.llama import Llama
from outrider.engines.local.text.tokenizer import Tokenizer

WINDOW = 512


@torch.inference_mode()
def perplexity(checkpoint: Checkpoint, weights: str, windows: list[list[int]]) -> float:
    kernels, shape = choose_kernels("cpu", default_threads()), read_architecture(checkpoint)
    model, blocks = Llama(checkpoint, shape, kernels, weights), WINDOW // BLOCK
    storage = KvStorage(
        [shape], torch.float32 if weights == "fp32" else torch.bfloat16, blocks, kernels.device
    )
    attention = kernels.attention(storage.caches[0], shape.rotary(WINDOW), shape.heads)
    loss = 0.0
    for tokens in windows:
        logits = model.forward(Batch([Span(tokens[:-1], 0, range(blocks), len(tokens) - 1)]), attention)
        loss += torch.nn.functional.cross_entropy(logits, torch.tensor(tokens[1:]), reduction="sum").item()
    return exp(loss / sum(len(tokens) - 1 for tokens in windows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--prompts", type=Path, default=Path(__file__).with_name("prompts.jsonl"))
    parser.add_argument("--every", type=int, default=1, help="take every Nth row")
    parser.add_argument("--weights", nargs="+", default=["int8", "bf16"])
    options = parser.parse_args()
    checkpoint = Checkpoint(options.model)
    tokenizer, lines = Tokenizer(checkpoint), options.prompts.read_bytes().splitlines()[:: options.every]
    windows = [tokenizer.encode(json.loads(line)["prompt"])[:WINDOW] for line in lines]
    exact = perplexity(checkpoint, "fp32", windows)
    print(f"{len(windows)} texts, {sum(map(len, windows))} tokens\nfp32  {exact:.4f}")
    for weights in options.weights:
        value = perplexity(checkpoint, weights, windows)
        print(f"{weights}  {value:.4f}  {value / exact - 1:+.2%}")


if __name__ == "__main__":
    main()
