"""Lays weights out in the order that the matrix kernel reads them.

The layout is [PLANES, panels, groups, units, PANEL, 4 bytes]. A panel is 32 outputs, and a unit holds
four bytes of consecutive inputs for each, which is what one dot-product instruction takes. Each group
of 64 inputs is dealt into four planes, because a core reads four sequential streams faster than one.
int8 codes are stored plus 128, since the instruction wants one operand unsigned.
"""

import torch
import torch.nn.functional as F

from outrider.engines.local.kernels.cpu import _native
from outrider.engines.local.kernels.interface import Finish
from outrider.engines.local.kernels.quantize import GROUP, grouped
from outrider.engines.local.pages import Arena
from outrider.engines.wire.options import Weights

PANEL = 32
PLANES = 4
WIDTHS: dict[Weights, int] = {"int8": 1, "bf16": 2, "fp32": 4}


def pack(
    isa: int, weight: torch.Tensor, weights: Weights, finish: Finish, arena: Arena
) -> tuple[torch.Tensor, torch.Tensor]:
    """The packed matrix, and a float32 scale for each of its outputs, which only int8 uses."""
    parts = 2 if finish is Finish.GATE else 1  # a gated panel holds 16 gate outputs, then their 16 partners
    halves = weights == "bf16" or (weights == "int8" and weight.dtype == torch.bfloat16)
    source = grouped(weight.to(torch.bfloat16 if halves else torch.float32)).contiguous()
    outputs, groups = len(weight) // parts, source.shape[1]
    panels = -(-outputs * parts // PANEL)
    packed = arena.take(panels * PANEL * groups * GROUP * WIDTHS[weights]).view(torch.int32)
    scales = torch.ones(panels * PANEL)
    if weights == "int8":
        shape = (source.element_size(), parts, outputs, groups, panels)
        _native.quantize(isa, source.data_ptr(), *shape, packed.data_ptr(), scales.data_ptr())
    else:
        words = source.view(torch.int32).view(parts, outputs, -1)
        if short := panels * PANEL // parts - outputs:
            words = F.pad(words, (0, 0, 0, short))
        dealt = words.view(parts, panels, PANEL // parts, groups, PLANES, -1).permute(4, 1, 3, 5, 0, 2)
        packed.view(dealt.shape).copy_(dealt)
    return packed, scales
