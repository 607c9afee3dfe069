"""Binds tensors to the C kernels. All that is fixed is bound once, so that a call costs about 1 µs."""

from functools import partial

import torch

from outrider.draft.verify.cpu import CpuVerifier
from outrider.draft.verify.interface import Verifier
from outrider.engines.local.kernels.cpu import _native
from outrider.engines.local.kernels.cpu.packing import WIDTHS, pack
from outrider.engines.local.kernels.interface import BLOCK, Batch, Finish, Norm
from outrider.engines.local.pages import Arena
from outrider.engines.wire.options import Weights

INSTRUCTION_SETS = _native.instruction_sets()  # those that this processor has, best first


class NativeKernels:
    has_own_threads = True

    def __init__(self, instruction_set: str, threads: int) -> None:
        self.name = instruction_set
        self.device = torch.device("cpu")
        self._isa = INSTRUCTION_SETS.index(instruction_set)
        self.verifier: Verifier = CpuVerifier(partial(_native.verify, self._isa))
        self._arena = Arena()
        _native.set_threads(threads)

    def linear(
        self, weight: torch.Tensor, weights: Weights, norm: Norm | None = None, finish: Finish = Finish.STORE
    ) -> "NativeLinear":
        return NativeLinear(self._isa, self._arena, weight, weights, norm, finish)

    def attention(self, cache: torch.Tensor, rotary: torch.Tensor, heads: int) -> "NativeAttention":
        return NativeAttention(self._isa, cache, rotary, heads)


class NativeLinear:
    def __init__(
        self,
        isa: int,
        arena: Arena,
        weight: torch.Tensor,
        weights: Weights,
        norm: Norm | None,
        finish: Finish,
    ) -> None:
        self._inputs = weight.shape[1]
        self._outputs = len(weight) // 2 if finish is Finish.GATE else len(weight)
        gains = norm.weight.to(torch.float32, copy=True) if norm else torch.empty(0)  # empty is NULL
        packed, scales = pack(isa, weight, weights, finish, arena)
        self._tensors = packed, scales, gains  # the kernel holds only addresses
        self._multiply = partial(
            _native.linear,
            isa,
            packed.data_ptr(),
            scales.data_ptr(),
            gains.data_ptr(),
            norm.epsilon if norm else 0.0,
            WIDTHS[weights],
            finish,
            self._inputs,
            self._outputs,
        )

    def __call__(self, x: torch.Tensor, out: torch.Tensor) -> None:
        rows = x.nbytes // (4 * self._inputs)
        if out.nbytes != 4 * rows * self._outputs:
            raise ValueError(f"cannot multiply {x.shape} into {out.shape}")
        self._multiply(x.data_ptr(), out.data_ptr(), rows)


class NativeAttention:
    def __init__(self, isa: int, cache: torch.Tensor, rotary: torch.Tensor, heads: int) -> None:
        self._tensors = cache, rotary  # the kernel holds only addresses
        width, kv_heads, head_size = cache.element_size(), cache.shape[2], cache.shape[-1] // BLOCK
        self._qkv_bytes, self._out_bytes = 4 * (heads + 2 * kv_heads) * head_size, 4 * heads * head_size
        fixed = (cache.stride(0) * width, rotary.data_ptr(), width, heads, kv_heads, head_size)
        self._layers = [
            partial(_native.attention, isa, layer.data_ptr(), *fixed) for layer in cache.unbind(1)
        ]

    def __call__(self, layer: int, batch: Batch, qkv: torch.Tensor, out: torch.Tensor) -> None:
        if (qkv.nbytes, out.nbytes) != (
            self._qkv_bytes * len(batch.tokens),
            self._out_bytes * len(batch.tokens),
        ):
            raise ValueError(f"cannot attend from {qkv.shape} into {out.shape}")
        self._layers[layer](batch.table.data_ptr(), len(batch.spans), qkv.data_ptr(), out.data_ptr())
