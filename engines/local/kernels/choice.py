"""Picks the device, and the best kernels that it can run."""

import os
from pathlib import Path

import psutil
import structlog
import torch

from outrider.engines.local.kernels.interface import Kernels
from outrider.engines.local.kernels.reference import ReferenceKernels
from outrider.engines.wire.errors import SetupError

log = structlog.get_logger()


def choose_kernels(device_name: str, threads: int) -> Kernels:
    device = _device(device_name)
    if device.type == "cpu":
        return _cpu_kernels(threads)
    try:
        from outrider.draft.verify.triton import verify_triton
    except ImportError as error:
        log.warning("Triton is missing, so the slower torch reference verifies", cause=str(error))
        return ReferenceKernels(device)
    return ReferenceKernels(device, verify_triton, "torch, with Triton verification")


def default_threads() -> int:
    """The physical cores that this process may use. More threads would only spin against each other."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(max(1, int(quota) // int(period)))
    except (OSError, ValueError):
        pass  # no container limit
    return min(limits)


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        found = torch.cuda.device_count()
        raise SetupError(f"device {name} is not available: torch sees {found} CUDA devices. Use device cpu.")
    return device


def _cpu_kernels(threads: int) -> Kernels:
    try:
        from outrider.engines.local.kernels.cpu.native import INSTRUCTION_SETS, NativeKernels
    except ImportError:
        cause = "the C extension is missing; install a C compiler and reinstall Outrider"
    else:
        if INSTRUCTION_SETS:
            return NativeKernels(INSTRUCTION_SETS[0], threads)
        cause = "this processor has no AVX2"
    log.warning("serving on the torch reference kernels, which are several times slower", cause=cause)
    return ReferenceKernels(torch.device("cpu"))
