"""The backward kernels with no PyTorch. test_torch_gradients.py compares them with PyTorch's derivatives."""

import numpy as np
import pytest

import ptxgen
from ptxgen.api.dispatch import run
from ptxgen.dtypes import bf16
from ptxgen.errors import InputError
from ptxgen.kernels.activation_backward import activation_backward
from ptxgen.kernels.epilogue.section import ACTIVATIONS
from ptxgen.ops.gemm.activation_backward import ACTIVATION_BACKWARD
from ptxgen.ptx.targets import get_target
from tests.api.support import assert_close, values, wide

EVERY = pytest.mark.parametrize("activation", ACTIVATIONS)
X, GRADIENT = values(35, 31, dtype="f4") * 4, values(31, 35, dtype="f4").T
UP = values(35, 31, dtype="f4", seed=1) * 2


def x_for(activation):
    return np.hstack([X, UP][: ACTIVATIONS[activation].halves])


def expected(activation):
    """By central differences, in one half of x at a time."""
    step, x = ACTIVATIONS[activation], wide(x_for(activation))
    nudges = np.repeat(np.eye(step.halves), X.shape[1], axis=1) * 1e-6
    return np.hstack([GRADIENT * (step.in_numpy(x + each) - step.in_numpy(x - each)) / 2e-6 for each in nudges])


@EVERY
def test_it_is_the_slope_of_the_reference(activation, how):
    result = run(ACTIVATION_BACKWARD, (x_for(activation), GRADIENT, None), (activation,), (), how)
    assert_close(result, expected(activation))


def test_a_gated_activation_needs_an_x_twice_as_wide(how):
    with pytest.raises(InputError, match="for swiglu, x must be twice as wide as gradient"):
        run(ACTIVATION_BACKWARD, (X, GRADIENT, None), ("swiglu",), (), how)


@EVERY
def test_it_lints_clean(activation):
    assert ptxgen.lint_ptx(activation_backward(activation, bf16, get_target("sm_80")).ptx(), strict=True).ok
