"""Lays weights out in the order that the matrix kernel reads them.

The layout is [PLANES, panels, groups, units, PANEL, 4 bytes]. A panel is 32 outputs, and a unit holds
four bytes of consecutive inputs for each, which is what one dot-product instruction takes. Each group
of 64 inputs is dealt into four planes, because a core reads four sequential streams faster than one.
int8 codes are stored plus 128, since the instruction wants one operand unsigned.
"""

import torch
import torch.nn.functional as F

from outrider.engines.local.kernels.interface import Finish
from outrider.engines.local.kernels.quantize import GROUP, grouped, quantize_weight
from outrider.engines.local.pages import Arena
from outrider.engines.wire.options import Weights

PANEL = 32
PLANES = 4
WIDTHS: dict[Weights, int] = {"int8": 1, "bf16": 2, "fp32": 4}

_SLAB = 2**19  # weights converted at a time, so that the temporaries stay in cache


def pack(
    weight: torch.Tensor, weights: Weights, finish: Finish, arena: Arena
) -> tuple[torch.Tensor, torch.Tensor]:
    """The packed matrix, and a float32 scale for each of its outputs, which only int8 uses."""
    parts = weight.chunk(2) if finish is Finish.GATE else (weight,)
    share = PANEL // len(parts)  # a gated panel holds 16 gate outputs, then their 16 partners
    panels, groups = -(-len(parts[0]) // share), -(-weight.shape[1] // GROUP)
    units = GROUP // PLANES * WIDTHS[weights] // 4
    packed = arena.take(panels * PANEL * groups * GROUP * WIDTHS[weights]).view(torch.int32)
    packed = packed.view(PLANES, panels, groups, units, PANEL)
    scales = torch.ones(panels * PANEL)
    step = max(1, _SLAB // (PANEL * groups * GROUP))
    for first in range(0, panels, step):
        last = min(first + step, panels)
        rows = torch.cat([_panels(part, first, last, share) for part in parts], dim=1).flatten(0, 1)
        if weights == "int8":
            codes, row_scales = quantize_weight(rows)
            scales[first * PANEL : last * PANEL] = row_scales.flatten()
            numbers = codes.view(torch.uint8).bitwise_xor_(128)
        else:
            numbers = grouped(rows).to(torch.bfloat16 if weights == "bf16" else torch.float32)
        words = numbers.view(torch.int32).view(-1, PANEL, groups, PLANES, units)
        packed[:, first:last] = words.permute(3, 0, 2, 4, 1)
    return packed, scales


def _panels(part: torch.Tensor, first: int, last: int, share: int) -> torch.Tensor:
    rows = part[first * share : last * share]
    if short := (last - first) * share - len(rows):
        rows = F.pad(rows, (0, 0, 0, short))
    return torch.unflatten(rows, 0, (-1, share))
