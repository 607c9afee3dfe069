"""What a model asks of its kernels. Activations are float32 and dense, a row per token."""

from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from typing import Protocol

import msgspec
import torch

from outrider.draft.verify.interface import Verifier
from outrider.engines.wire.options import Weights

BLOCK = 16  # tokens in a KV block: one AVX-512 register of scores
MAX_HEAD_SIZE = 256


class Span(msgspec.Struct, frozen=True):
    """The consecutive tokens of one sequence that a step computes."""

    tokens: Sequence[int]
    start: int  # position of the first
    blocks: Sequence[int]  # the sequence's block table
    outputs: int  # how many of the last tokens need logits


class Batch:
    """The spans of a step, laid end to end as rows."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self.spans = spans
        self.tokens: list[int] = []
        self.output_rows: list[int] = []
        for span in spans:
            self.tokens += span.tokens
            self.output_rows += range(len(self.tokens) - span.outputs, len(self.tokens))

    @cached_property
    def table(self) -> torch.Tensor:
        """int32: (first row, rows, start, index of its blocks) for each span, and then the blocks."""
        heads: list[int] = []
        blocks: list[int] = []
        row = 0
        for span in self.spans:
            if span.start + len(span.tokens) > len(span.blocks) * BLOCK:
                raise ValueError("a span runs past the end of its blocks")
            heads += (row, len(span.tokens), span.start, 4 * len(self.spans) + len(blocks))
            blocks += span.blocks
            row += len(span.tokens)
        return torch.tensor(heads + blocks, dtype=torch.int32)


class Norm(msgspec.Struct, frozen=True):
    """RMS normalisation, applied to the input of a matrix product."""

    weight: torch.Tensor
    epsilon: float


class Finish(IntEnum):
    """What becomes of a matrix product."""

    STORE = 0
    ADD = 1  # to `out`, which holds the residual
    GATE = 2  # silu(first half of the columns) * second half


class Linear(Protocol):
    def __call__(self, x: torch.Tensor, out: torch.Tensor) -> None:
        """x [rows, inputs] → out [rows, outputs]."""


class Attention(Protocol):
    def __call__(self, layer: int, batch: Batch, qkv: torch.Tensor, out: torch.Tensor) -> None:
        """Rotates queries and keys, stores keys and values, and attends causally.

        qkv is [rows, (heads + 2 * kv_heads) * head_size], and out is [rows, heads * head_size].
        """


class Kernels(Protocol):
    name: str  # the kernel path, as shown at start-up
    device: torch.device
    verifier: Verifier
    has_own_threads: bool  # if so, torch's would only spin against them

    def linear(
        self, weight: torch.Tensor, weights: Weights, norm: Norm | None = None, finish: Finish = Finish.STORE
    ) -> Linear:
        """Converts a checkpoint's matrix [outputs, inputs] to the format `weights`."""

    def attention(self, cache: torch.Tensor, rotary: torch.Tensor, heads: int) -> Attention:
        """Binds attention to a pool.

        cache is [blocks, layers, kv_heads, 2, BLOCK * head_size], dense within a block. A block's
        keys are stored as [head_size, BLOCK], so that scores need no sum across a register, and its
        values as [BLOCK, head_size]. rotary is float32 [positions, 2, head_size / 2]: cos, then sin.
        """
