import os

# Triton reads this when a kernel is defined. Compiling for a GPU is tested in a process without it.
os.environ["TRITON_INTERPRET"] = "1"

import pytest
from hypothesis import settings

from outrider.engines.local.kernels.cpu.native import INSTRUCTION_SETS, NativeKernels

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(params=INSTRUCTION_SETS)
def native(request):
    """The C kernels, once for each instruction set that this machine has."""
    return NativeKernels(request.param, threads=2)
