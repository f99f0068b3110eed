"""The backward kernels with no PyTorch. test_torch_gradients.py compares them with PyTorch's derivatives."""

import pytest

import ptxgen
from ptxgen.api.dispatch import run
from ptxgen.dtypes import bf16
from ptxgen.kernels.activation_backward import activation_backward
from ptxgen.ops.gemm.activation_backward import ACTIVATION_BACKWARD
from ptxgen.ops.gemm.op import ACTIVATIONS
from ptxgen.ops.gemm.reference import activate
from ptxgen.ptx.targets import get_target
from tests.api.support import assert_close, values, wide

EVERY = pytest.mark.parametrize("activation", [each for each in ACTIVATIONS if each != "none"])
X, GRADIENT = values(35, 31, dtype="f4") * 4, values(31, 35, dtype="f4").T


def expected(activation):
    return GRADIENT * (activate(activation, wide(X) + 1e-6) - activate(activation, wide(X) - 1e-6)) / 2e-6


@EVERY
def test_it_is_the_slope_of_the_reference(activation, how):
    assert_close(run(ACTIVATION_BACKWARD, (X, GRADIENT, None), (activation,), (), how), expected(activation))


@EVERY
def test_it_lints_clean(activation):
    assert ptxgen.lint_ptx(activation_backward(activation, bf16, get_target("sm_80")).ptx(), strict=True).ok
