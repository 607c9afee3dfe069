"""The kernels in plain torch. They define the arithmetic, and serve where the C ones cannot."""

import torch
import torch.nn.functional as F

from outrider.draft.verify.interface import Verifier
from outrider.draft.verify.reference import verify_reference
from outrider.engines.local.kernels.interface import BLOCK, Batch, Finish, Norm, Span
from outrider.engines.local.kernels.quantize import quantize_activations, quantize_weight
from outrider.engines.wire.options import Weights

_SLAB = 2**19  # weights widened to float32 at a time on a CPU, so that they stay in its cache


class ReferenceKernels:
    has_own_threads = False

    def __init__(
        self, device: torch.device, verifier: Verifier = verify_reference, name: str = "torch reference"
    ) -> None:
        self.device = device
        self.verifier = verifier
        self.name = name

    def linear(
        self, weight: torch.Tensor, weights: Weights, norm: Norm | None = None, finish: Finish = Finish.STORE
    ) -> "ReferenceLinear":
        return ReferenceLinear(weight.to(self.device), weights, norm, finish)

    def attention(self, cache: torch.Tensor, rotary: torch.Tensor, heads: int) -> "ReferenceAttention":
        return ReferenceAttention(cache, rotary.to(self.device), heads)


class ReferenceLinear:
    def __init__(self, weight: torch.Tensor, weights: Weights, norm: Norm | None, finish: Finish) -> None:
        self._norm = Norm(norm.weight.to(weight.device).float(), norm.epsilon) if norm else None
        self._finish = finish
        self._scales: torch.Tensor | None = None
        if weights == "int8":
            self._weight, self._scales = quantize_weight(weight)
        else:
            self._weight = weight.to(torch.bfloat16 if weights == "bf16" else torch.float32, copy=True)

    def __call__(self, x: torch.Tensor, out: torch.Tensor) -> None:
        if self._norm:
            x = F.rms_norm(x, x.shape[1:], self._norm.weight, self._norm.epsilon)
        product = self._multiply(x)
        if self._finish is Finish.GATE:
            gate, up = product.chunk(2, dim=1)
            product = F.silu(gate) * up
        out.copy_(out + product if self._finish is Finish.ADD else product)

    def _multiply(self, x: torch.Tensor) -> torch.Tensor:
        weight, scales = self._weight, self._scales
        slab = max(1, _SLAB // x.shape[1]) if x.is_cpu else len(weight)
        if scales is not None:
            x = torch.mul(*quantize_activations(x)).flatten(1)
            parts = zip(weight.split(slab), scales.split(slab), strict=True)
            return torch.cat([F.linear(x, (codes * scale).flatten(1)) for codes, scale in parts], 1)
        x = x.to(weight.dtype)
        if x.is_cpu and weight.dtype == torch.bfloat16:  # few CPUs multiply bf16 quickly in torch
            return torch.cat([F.linear(x.float(), part.float()) for part in weight.split(slab)], 1)
        return F.linear(x, weight).float()


class ReferenceAttention:
    def __init__(self, cache: torch.Tensor, rotary: torch.Tensor, heads: int) -> None:
        size = cache.shape[-1] // BLOCK
        # Both as [layers, blocks, BLOCK, kv_heads, head_size], over the pool's own memory.
        self._keys = cache[:, :, :, 0].unflatten(-1, (size, BLOCK)).permute(1, 0, 4, 2, 3)
        self._values = cache[:, :, :, 1].unflatten(-1, (BLOCK, size)).permute(1, 0, 3, 2, 4)
        self._rotary = rotary
        self._split = [heads, cache.shape[2], cache.shape[2]]

    def __call__(self, layer: int, batch: Batch, qkv: torch.Tensor, out: torch.Tensor) -> None:
        lengths = [len(span.tokens) for span in batch.spans]
        for span, rows, result in zip(batch.spans, qkv.split(lengths), out.split(lengths), strict=True):
            result.copy_(self._attend(self._keys[layer], self._values[layer], span, rows))

    def _attend(
        self, keys: torch.Tensor, values: torch.Tensor, span: Span, qkv: torch.Tensor
    ) -> torch.Tensor:
        q, k, v = torch.split(qkv.unflatten(1, (sum(self._split), -1)), self._split, dim=1)
        seen = torch.arange(span.start + len(qkv), device=qkv.device)
        blocks, slots = torch.tensor(span.blocks, device=qkv.device)[seen // BLOCK], seen % BLOCK
        new = seen[span.start :]
        keys[blocks[new], slots[new]] = self._rotate(k, new).to(keys.dtype)
        values[blocks[new], slots[new]] = v.to(values.dtype)
        q, k, v = self._rotate(q, new), keys[blocks, slots].float(), values[blocks, slots].float()
        q, k, v = (part.transpose(0, 1)[None] for part in (q, k, v))
        mixed = F.scaled_dot_product_attention(q, k, v, attn_mask=seen <= new[:, None], enable_gqa=True)
        return mixed[0].transpose(0, 1).flatten(1)

    def _rotate(self, x: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        cos, sin = self._rotary[positions, :, None].unbind(1)
        first, second = x.chunk(2, dim=-1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)
