"""Gated activations and residuals in `matmul` and `grouped_matmul`, on NumPy arrays."""

import math

import numpy as np
import pytest

import ptxgen
from tests.api.support import BF16, E4M3, FP8_SUMS, assert_close, product, routed, values, wide
from tests.api.test_matmul import VIEWS


def gelu(x):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def gated(gate):
    return lambda x: gate(np.split(x, 2, -1)[0]) * np.split(x, 2, -1)[1]


BY_HAND = {
    "swiglu": gated(lambda x: x / (1 + np.exp(-x))),
    "geglu": gated(gelu),
    "relu2": lambda x: np.maximum(x, 0) ** 2,
    "gelu_erf": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BF16], ids=lambda each: each.__name__)
@pytest.mark.parametrize("activation", BY_HAND)
def test_the_residual_is_added_after_the_activation(how, activation, dtype):
    x, w, bias = values(2, 9, 40, dtype=dtype), values(48, 40, dtype=dtype), values(48, dtype="f4")
    expected = BY_HAND[activation](product(x, w.T, bias, alpha=0.5))
    residual = values(*expected.shape, dtype=dtype)
    result = ptxgen.matmul(x, w.T, bias=bias, activation=activation, alpha=0.5, residual=residual, **how)
    assert_close(result, expected + wide(residual), dtype)


@pytest.mark.parametrize(
    ("a", "b"),
    [((40,), (40, 6)), ((40,), (3, 40, 26)), ((2, 1, 9, 40), (3, 40, 2)), ((9, 0), (0, 24)), ((9, 40), (40, 0))],
    ids=str,
)
def test_a_gated_product_of_vectors_batches_and_empty_operands(how, a, b):
    a, b, bias = values(*a), values(*b), values(b[-1])
    expected = BY_HAND["swiglu"](product(a, b, bias))
    residual = values(*expected.shape)
    result = ptxgen.matmul(a, b, bias=bias, activation="swiglu", residual=residual, **how)
    assert_close(result, expected + wide(residual))


@pytest.mark.parametrize(("a", "b"), [((3, 9, 40), (40,)), ((40,), (40,))], ids=str)
def test_a_residual_beside_a_vector(how, a, b):
    a, b, residual = values(*a), values(*b, seed=1), np.asarray(values(*a[:-1]))
    assert_close(ptxgen.matmul(a, b, residual=residual, **how), product(a, b) + wide(residual))


@pytest.mark.parametrize("view", VIEWS)
def test_the_residuals_strides_are_honoured_and_its_dtype_is_the_results(how, view):
    a, b, residual = values(2, 9, 40), values(40, 24), VIEWS[view](values(2, 9, 24, dtype="f4"))
    assert_close(ptxgen.matmul(a, b, residual=residual, **how), product(a, b) + wide(residual), np.float32)


def test_the_residual_may_be_out(how):
    a, b, stream = values(9, 40), values(40, 24), values(9, 24)
    expected = product(a, b, activation="relu", beta=0.5, out=stream) + wide(stream)
    assert ptxgen.matmul(a, b, activation="relu", beta=0.5, residual=stream, out=stream, **how) is stream
    assert_close(stream, expected)


def test_gated_fp8_has_a_scale_for_each_column_of_both_halves(hopper):
    a, w = values(9, 64, dtype=E4M3), values(32, 64, dtype=E4M3)
    rows, columns = values(9, dtype="f4"), values(32, dtype="f4")
    result = ptxgen.matmul(a, w.T, scale_a=rows, scale_b=columns, activation="swiglu", **hopper)
    assert_close(result, BY_HAND["swiglu"](product(a, w.T) * rows[:, None] * columns), BF16, FP8_SUMS)


@pytest.mark.parametrize("activation", ["swiglu", "relu2"])
def test_each_expert_has_its_bias_and_padding_keeps_its_residual(how, activation):
    a, b, bias, ids = values(7, 40), values(3, 48, 40) / 2, values(3, 48), np.array([2, 0, -1, 1, 1, 3, 0])
    expected = BY_HAND[activation](routed(a, b, ids) + np.vstack([wide(bias), np.zeros(48)])[ids])
    residual = values(*expected.shape)
    result = ptxgen.grouped_matmul(a, b, ids, bias=bias, activation=activation, residual=residual, **how)
    assert_close(result, expected + wide(residual), np.float16)
    assert (result[[2, 5]] == residual[[2, 5]]).all()


A, IDS = values(4, 8), np.zeros(4, int)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ptxgen.matmul(A, values(8, 5), activation="swiglu"), "n must be even, not 5"),
        (lambda: ptxgen.matmul(A, values(8), activation="geglu"), "n must be even, not 1"),
        (lambda: ptxgen.matmul(A, values(8, 6), activation="swiglu", residual=values(4, 6)), r"shape, .4, 3., but"),
        (lambda: ptxgen.matmul(A, values(8, 6), residual=np.zeros((4, 6))), "residual must be .* not float64"),
        (lambda: ptxgen.grouped_matmul(A, values(2, 5, 8), IDS, activation="swiglu"), "n must be even, not 5"),
        (lambda: ptxgen.grouped_matmul(A, values(2, 6, 8), IDS, bias=values(6)), "a row for each expert"),
    ],
)
def test_what_does_not_fit_is_named(call, message):
    with pytest.raises(ptxgen.InputError, match=message):
        call()
