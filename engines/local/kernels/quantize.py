"""The int8 number format.

Language models have a few activations that are hundreds of times larger than the rest, and a scale
that fits them rounds their neighbours away. So each group of 64 inputs is first mixed by a Hadamard
matrix, on the activations and on the weights alike. The product is unchanged and the outliers are
spread, which lets int8 weights do with one scale per output.
"""

from functools import cache

import torch
import torch.nn.functional as F

GROUP = 64


def grouped(matrix: torch.Tensor) -> torch.Tensor:
    """[rows, inputs] → [rows, groups, GROUP], padded with zeros."""
    if short := -matrix.shape[1] % GROUP:
        matrix = F.pad(matrix, (0, short))
    return torch.unflatten(matrix, 1, (-1, GROUP))


def quantize_activations(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Codes [rows, groups, GROUP] from -127 to 127, and scales [rows, groups, 1]."""
    mixed = grouped(x) @ _hadamard(x.device)
    scales = mixed.abs().amax(-1, keepdim=True).clamp_min(1e-30) / 127
    return (mixed / scales).round(), scales


def quantize_weight(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """int8 codes [outputs, groups, GROUP] from -127 to 127, and float32 scales [outputs, 1, 1]."""
    mixed = grouped(weight.float()) @ (_hadamard(weight.device) / GROUP)
    low, high = mixed.amin((1, 2), keepdim=True), mixed.amax((1, 2), keepdim=True)
    scales = torch.maximum(-low, high).clamp_min(1e-30) / 127
    return mixed.mul_(1 / scales).round_().to(torch.int8), scales


@cache
def _hadamard(device: torch.device) -> torch.Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < GROUP:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix.to(device)
