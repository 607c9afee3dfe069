import os

# Triton reads this when a kernel is defined. Compiling for a GPU is tested in a process without it.
os.environ["TRITON_INTERPRET"] = "1"

import pytest
from hypothesis import settings

from outrider.engines.local.kernels.cpu.native import INSTRUCTION_SETS, NativeKernels
from tests.support.checkpoints import blurred_copy, edited_copy, write_checkpoint

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(params=INSTRUCTION_SETS)
def native(request):
    """The C kernels, once for each instruction set that this machine has."""
    return NativeKernels(request.param, threads=2)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def tiny_draft(tiny, tmp_path_factory):
    return blurred_copy(tiny, tmp_path_factory.mktemp("draft"))


@pytest.fixture(scope="session")
def endless(tiny, tmp_path_factory):
    """A tiny model whose answers are long enough to interrupt."""
    return edited_copy(tiny, tmp_path_factory.mktemp("endless"), max_position_embeddings=100_000)
