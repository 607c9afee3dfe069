"""Verification in plain torch: the definition that the CPU and Triton kernels must agree with."""

from itertools import pairwise

import torch

from outrider.draft.verify.interface import MIX_A, MIX_B, Rows

_LOW_32 = 0xFFFFFFFF


def verify_reference(logits: torch.Tensor, rows: Rows) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    settings = zip(logits, rows.reals.tolist(), rows.integers.tolist(), strict=True)
    tokens = torch.stack([_choose(row, *reals, *integers[:3]) for row, reals, integers in settings])
    logprobs = logits.log_softmax(-1).gather(-1, tokens[:, None])[:, 0]
    # A check's last row has no guess, so each check has a miss.
    hits = (tokens == rows.integers[:, 3]).tolist()
    accepted = [hits[start:end].index(False) for start, end in pairwise(rows.starts.tolist())]
    return tokens.int(), logprobs, torch.tensor(accepted, dtype=torch.int32, device=logits.device)


def _choose(
    logits: torch.Tensor, sharpness: float, top_p: float, top_k: int, key_a: int, key_b: int
) -> torch.Tensor:
    if sharpness == 0:
        return logits.argmax()
    scores = (logits - logits.max()) * sharpness
    if 0 < top_k < len(logits):
        scores = scores.masked_fill(logits < logits.topk(top_k).values[-1], -torch.inf)
    if top_p < 1:
        # Keep the fewest top tokens that hold top_p of what is left, and any that tie with them.
        ranked, order = logits.sort(descending=True)
        mass = scores[order].double().exp().cumsum(0)
        scores = scores.masked_fill(logits < ranked[(mass < top_p * mass[-1]).sum()], -torch.inf)
    return (scores + _gumbel(torch.arange(len(logits), device=logits.device), key_a, key_b)).argmax()


def _gumbel(ids: torch.Tensor, key_a: int, key_b: int) -> torch.Tensor:
    bits = _mix(_mix(ids ^ (key_a & _LOW_32)) ^ (key_b & _LOW_32))
    uniform = ((bits >> 9).float() + 0.5) / 2**23  # exact in float32, and never 0 or 1
    return -(-uniform.log()).log()


def _mix(bits: torch.Tensor) -> torch.Tensor:
    bits = (bits ^ bits >> 16) * MIX_A & _LOW_32
    bits = (bits ^ bits >> 13) * MIX_B & _LOW_32
    return bits ^ bits >> 16
