import pytest
import torch

from outrider.engines.local.kernels.interface import BLOCK, Batch, Span
from outrider.engines.local.kernels.reference import ReferenceKernels

REFERENCE = ReferenceKernels(torch.device("cpu"))
BLOCKS, LAYERS = 40, 2


class Heads:
    """Attention over a pool of its own, which starts full of NaN so that a stray read shows."""

    def __init__(self, kernels, heads, kv_heads, size, dtype):
        torch.manual_seed(0)
        angles = torch.rand(BLOCKS * BLOCK, size // 2) * 6
        cache = torch.full((BLOCKS, LAYERS, kv_heads, 2, BLOCK * size), torch.nan, dtype=dtype)
        self.attention = kernels.attention(cache, torch.stack([angles.cos(), angles.sin()], 1), heads)
        self.tables = torch.randperm(BLOCKS).view(2, -1).tolist()
        self.qkv = torch.randn(2, BLOCKS // 2 * BLOCK, (heads + 2 * kv_heads) * size)
        self.width = heads * size

    def __call__(self, *pieces):
        """Each piece is (sequence, start, end)."""
        batch = Batch([Span([0] * (end - start), start, self.tables[s], 0) for s, start, end in pieces])
        out = torch.empty(len(batch.tokens), self.width)
        self.attention(1, batch, torch.cat([self.qkv[s, start:end] for s, start, end in pieces]), out)
        return out


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(4, 4, 64), (9, 3, 64), (4, 1, 16), (2, 2, 128), (6, 2, 20), (1, 1, 256)])
def test_attention_agrees_with_the_reference(native, shape, dtype):
    got, wanted = Heads(native, *shape, dtype), Heads(REFERENCE, *shape, dtype)
    tolerance = 2e-5 if dtype == torch.float32 else 5e-3
    for step in [[(0, 0, 1)], [(0, 1, 150), (1, 0, 15)], [(1, 15, 17), (0, 150, 158)], [(1, 17, 300)]]:
        torch.testing.assert_close(got(*step), wanted(*step), atol=tolerance, rtol=0)


@pytest.mark.parametrize("run", [1, 5, 64, 77])
def test_a_row_is_exactly_the_same_however_the_sequence_is_cut(native, run):
    whole = Heads(native, 6, 2, 64, torch.bfloat16)((0, 0, 200))
    heads = Heads(native, 6, 2, 64, torch.bfloat16)
    cuts = [(start, min(start + run, 200)) for start in range(0, 200, run)]
    assert torch.equal(torch.cat([heads((1, 0, 3), (0, *cut))[3:] for cut in cuts]), whole)


def test_a_span_longer_than_its_blocks_is_refused():
    with pytest.raises(ValueError, match="past the end"):
        Batch([Span([0] * 2, BLOCK - 1, [3], 1)]).table  # noqa: B018
