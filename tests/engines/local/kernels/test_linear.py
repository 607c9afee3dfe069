import pytest
import torch

from outrider.engines.local.kernels.cpu.native import NativeKernels
from outrider.engines.local.kernels.interface import Finish, Norm
from outrider.engines.local.kernels.reference import ReferenceKernels

REFERENCE = ReferenceKernels(torch.device("cpu"))
FORMATS = ["int8", "bf16", "fp32"]
# An activation on a rounding boundary may fall either way, so the coarse formats get more room.
TOLERANCE = {"int8": 5e-3, "bf16": 5e-3, "fp32": 2e-5}


def problem(rows, inputs, outputs, finish=Finish.STORE):
    torch.manual_seed(rows + inputs + outputs)
    weight = torch.randn(outputs * (2 if finish is Finish.GATE else 1), inputs) / inputs**0.5
    return weight, Norm(torch.rand(inputs) + 0.5, 1e-5), torch.randn(rows, inputs), torch.randn(rows, outputs)


def product(linear, x, residual):
    out = residual.clone()
    linear(x, out)
    return out


@pytest.mark.parametrize("weights", FORMATS)
@pytest.mark.parametrize("finish", Finish)
@pytest.mark.parametrize("shape", [(1, 64, 32), (5, 40, 7), (13, 200, 100), (30, 576, 192), (200, 2100, 50)])
def test_a_product_agrees_with_the_reference(native, weights, finish, shape):
    weight, norm, x, residual = problem(*shape, finish)
    norm = None if finish is Finish.ADD else norm
    got, wanted = (
        product(kernels.linear(weight, weights, norm, finish), x, residual) for kernels in (native, REFERENCE)
    )
    torch.testing.assert_close(got, wanted, atol=TOLERANCE[weights], rtol=TOLERANCE[weights])


@pytest.mark.parametrize("weights", FORMATS)
def test_a_row_is_exactly_the_same_whatever_rows_and_threads_go_with_it(native, weights):
    weight, norm, x, residual = problem(40, 200, 100, Finish.GATE)
    linear = native.linear(weight, weights, norm, Finish.GATE)
    whole = product(linear, x, residual)
    for rows in range(1, 27):
        NativeKernels(native.name, threads=1 + rows % 3)
        assert torch.equal(product(linear, x[3 : 3 + rows], residual[:rows]), whole[3 : 3 + rows])


def test_int8_stays_accurate_beside_a_huge_activation(native):
    weight, _, x, residual = problem(4, 256, 64)
    x[:, 5], weight[:, 5] = 100, 0
    error = product(native.linear(weight, "int8"), x, residual) - x @ weight.T
    assert error.square().mean().sqrt() < 0.12


def test_a_row_of_zeros_gives_zeros(native):
    weight, norm, x, residual = problem(2, 64, 32)
    assert not product(native.linear(weight, "int8", norm), x * 0, residual).any()


def test_an_output_of_the_wrong_size_is_refused(native):
    weight, _, x, residual = problem(2, 64, 32)
    with pytest.raises(ValueError, match="cannot multiply"):
        native.linear(weight, "int8")(x, residual[:1])
