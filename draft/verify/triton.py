"""Verification as Triton kernels: a program per row chooses a token, one per check counts the hits.

Top-k and top-p need no sort. Each is a floor on the logit, found by bisecting over its 32 bits.
"""

import torch
import triton
import triton.language as tl

from outrider.draft.verify.interface import MIX_A, MIX_B, Rows

BLOCK = 4096
WARPS = 16

_MIX_A = tl.constexpr(MIX_A)
_MIX_B = tl.constexpr(MIX_B)
_LOWEST_RANK = tl.constexpr(-(2**31))


def verify_triton(logits: torch.Tensor, rows: Rows) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    count, vocabulary = logits.shape
    checks = len(rows.starts) - 1
    tokens = logits.new_empty(count, dtype=torch.int32)
    logprobs = logits.new_empty(count, dtype=torch.float32)
    accepted = logits.new_empty(checks, dtype=torch.int32)
    block = min(BLOCK, triton.next_power_of_2(vocabulary))
    with torch.cuda.device_of(logits):
        choose_tokens[(count,)](
            logits, logits.stride(0), vocabulary, rows.reals, rows.integers, tokens, logprobs, block,
            num_warps=WARPS,
        )  # fmt: skip
        count_accepted[(checks,)](tokens, rows.integers, rows.starts, accepted, num_warps=1)
    return tokens, logprobs, accepted


@triton.jit
def choose_tokens(
    logits: tl.tensor,  # [rows, vocabulary]
    stride: int,
    vocabulary: int,
    reals: tl.tensor,  # [rows, 2], as in Rows
    integers: tl.tensor,  # [rows, 4], as in Rows
    tokens: tl.tensor,  # [rows], written
    logprobs: tl.tensor,  # [rows], written
    BLOCK: tl.constexpr,
) -> None:
    index = tl.program_id(0)
    row = logits + index.to(tl.int64) * stride
    sharpness = tl.load(reals + 2 * index)
    peak, token = _peak(row, vocabulary, BLOCK)
    if sharpness > 0:
        top_p = tl.load(reals + 2 * index + 1)
        top_k = tl.load(integers + 4 * index)
        floor = tl.full((), _LOWEST_RANK, tl.int32)
        if (top_k > 0) & (top_k < vocabulary):
            floor = _highest_floor(row, vocabulary, peak, sharpness, top_k.to(tl.float32), True, BLOCK)
        if top_p < 1:
            # At least the peak's own weight of 1, so that a top_p of 0 keeps one token.
            wanted = tl.maximum(top_p * _mass(row, vocabulary, peak, sharpness, floor, False, BLOCK), 1.0)
            floor = tl.maximum(floor, _highest_floor(row, vocabulary, peak, sharpness, wanted, False, BLOCK))
        key_a = tl.load(integers + 4 * index + 1).to(tl.uint32, bitcast=True)
        key_b = tl.load(integers + 4 * index + 2).to(tl.uint32, bitcast=True)
        token = _draw(row, vocabulary, peak, sharpness, floor, key_a, key_b, BLOCK)
    total = _mass(row, vocabulary, peak, 1.0, _LOWEST_RANK, False, BLOCK)
    tl.store(tokens + index, token)
    tl.store(logprobs + index, tl.load(row + token).to(tl.float32) - peak - tl.log(total))


@triton.jit
def count_accepted(
    tokens: tl.tensor,  # [rows]
    integers: tl.tensor,  # [rows, 4], as in Rows
    starts: tl.tensor,  # [checks + 1]
    accepted: tl.tensor,  # [checks], written
) -> None:
    check = tl.program_id(0)
    start = tl.load(starts + check)
    row = start
    while tl.load(tokens + row) == tl.load(integers + 4 * row + 3):  # the last row has no guess
        row += 1
    tl.store(accepted + check, row - start)


@triton.jit
def _load(row: tl.tensor, ids: tl.tensor, vocabulary: int) -> tl.tensor:
    return tl.load(row + ids, mask=ids < vocabulary, other=-float("inf")).to(tl.float32)


@triton.jit
def _rank(values: tl.tensor) -> tl.tensor:
    """Integers that order as the floats do. Adding zero makes -0 equal to 0."""
    bits = (values + 0.0).to(tl.int32, bitcast=True)
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


@triton.jit
def _peak(row: tl.tensor, vocabulary: int, BLOCK: tl.constexpr) -> tl.tensor:
    best = tl.full((), -float("inf"), tl.float32)
    token = tl.full((), 0, tl.int32)
    for start in range(0, vocabulary, BLOCK):
        value, place = tl.max(_load(row, start + tl.arange(0, BLOCK), vocabulary), 0, return_indices=True)
        token = tl.where(value > best, start + place, token)
        best = tl.maximum(best, value)
    return best, token


@triton.jit
def _mass(
    row: tl.tensor,
    vocabulary: int,
    peak: tl.tensor,
    sharpness: tl.tensor,
    floor: tl.tensor,
    COUNT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """The summed weight, or with COUNT the number, of the tokens whose rank reaches the floor."""
    sums = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, vocabulary, BLOCK):
        ids = start + tl.arange(0, BLOCK)
        values = _load(row, ids, vocabulary)
        kept = (ids < vocabulary) & (_rank(values) >= floor)
        if COUNT:
            sums += kept.to(tl.float32)
        else:
            sums += tl.where(kept, tl.exp((values - peak) * sharpness), 0.0)
    return tl.sum(sums, 0)


@triton.jit
def _highest_floor(
    row: tl.tensor,
    vocabulary: int,
    peak: tl.tensor,
    sharpness: tl.tensor,
    wanted: tl.tensor,
    COUNT: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    floor = tl.full((), _LOWEST_RANK, tl.int64)
    step = tl.full((), 2**31, tl.int64)
    for _ in range(32):
        mass = _mass(row, vocabulary, peak, sharpness, (floor + step).to(tl.int32), COUNT, BLOCK)
        floor = tl.where(mass >= wanted, floor + step, floor)
        step = step >> 1
    return floor.to(tl.int32)


@triton.jit
def _mix(bits: tl.tensor) -> tl.tensor:
    bits = (bits ^ (bits >> 16)) * _MIX_A
    bits = (bits ^ (bits >> 13)) * _MIX_B
    return bits ^ (bits >> 16)


@triton.jit
def _draw(
    row: tl.tensor,
    vocabulary: int,
    peak: tl.tensor,
    sharpness: tl.tensor,
    floor: tl.tensor,
    key_a: tl.tensor,
    key_b: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    best = tl.full((), -float("inf"), tl.float32)
    token = tl.full((), 0, tl.int32)
    for start in range(0, vocabulary, BLOCK):
        ids = start + tl.arange(0, BLOCK)
        values = _load(row, ids, vocabulary)
        bits = _mix(_mix(ids.to(tl.uint32) ^ key_a) ^ key_b)
        uniform = ((bits >> 9).to(tl.float32) + 0.5) * 2.0**-23
        scores = (values - peak) * sharpness - tl.log(-tl.log(uniform))
        scores = tl.where(_rank(values) >= floor, scores, -float("inf"))
        value, place = tl.max(scores, 0, return_indices=True)
        token = tl.where(value > best, start + place, token)
        best = tl.maximum(best, value)
    return token
