"""The memory behind a pool. A block holds the target's keys and values, and then the draft's."""

from collections.abc import Sequence
from math import prod

import torch

from outrider.engines.local.kernels.interface import BLOCK
from outrider.engines.local.models.architecture import Architecture
from outrider.engines.local.pages import Pages


def block_bytes(shapes: Sequence[Architecture], dtype: torch.dtype) -> int:
    return sum(prod(_block_shape(shape)) for shape in shapes) * dtype.itemsize


class KvStorage:
    def __init__(
        self, shapes: Sequence[Architecture], dtype: torch.dtype, blocks: int, device: torch.device
    ) -> None:
        self._block_bytes = block_bytes(shapes, dtype)
        size = blocks * self._block_bytes
        self._pages = Pages(size) if device.type == "cpu" else None
        memory = self._pages.bytes if self._pages else torch.empty(size, dtype=torch.uint8, device=device)
        parts = torch.split(memory.view(dtype).view(blocks, -1), [prod(_block_shape(s)) for s in shapes], 1)
        self.caches = [part.unflatten(1, _block_shape(s)) for part, s in zip(parts, shapes, strict=True)]

    def give_back(self, block: int) -> None:
        if self._pages:
            self._pages.give_back(block * self._block_bytes, self._block_bytes)


def _block_shape(shape: Architecture) -> tuple[int, ...]:
    return shape.layers, shape.kv_heads, 2, BLOCK * shape.head_size
