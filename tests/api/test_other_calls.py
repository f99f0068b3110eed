"""`grouped_matmul` and `q4k_matvec` on NumPy arrays."""

import numpy as np
import pytest

import ptxgen
from tests.api.support import BF16, activate, assert_close, blocks, dequantized, routed, values


@pytest.mark.parametrize("kind", ["u4", "i4", "i8", "u8", "i2", "u1", "i1"])
def test_ids_of_any_width_and_those_that_name_no_expert(how, kind):
    a, b, limits = values(12, 40), values(3, 24, 40), np.iinfo(kind)
    wraps = 2**32 + 1 if limits.bits == 64 else 4  # its low bits name an expert
    ids = np.array([2, 0, 1, 1, limits.max, 0, 3, wraps, limits.min, 2, limits.min + 1, 0], kind)
    assert_close(ptxgen.grouped_matmul(a, b, ids, **how), routed(a, b, ids), np.float16, more=0.001)


def test_grouped_operands_in_any_layout(how):
    a, b, ids = values(41, 12, dtype=BF16).T, values(3, 41, 23, dtype=BF16).mT, (np.arange(24) % 3)[::2]
    out = np.zeros((23, 12), np.float32).T
    assert ptxgen.grouped_matmul(a, b, ids, out=out, **how) is out
    assert_close(out, routed(a, b, ids))


@pytest.mark.parametrize(("m", "experts", "k"), [(0, 2, 8), (3, 0, 8), (3, 2, 0)])
def test_grouped_with_nothing_to_multiply(how, m, experts, k):
    result = ptxgen.grouped_matmul(values(m, k), values(experts, 8, k), np.zeros(m, int), **how)
    assert_close(result, np.zeros((m, 8)))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((512,), "f4"), ((512,), "f2"), ((3, 512), "f2"), ((2, 2, 512), "f4"), ((0, 512), "f4")],
    ids=str,
)
def test_q4k(how, shape, dtype):
    w, x = blocks(19, 512), values(*shape, dtype=dtype)
    assert_close(ptxgen.q4k_matvec(w, x, **how), dequantized(w, x), np.dtype(dtype))


def test_q4k_with_strides_an_up_matrix_and_another_dtype(how):
    w, up, x = blocks(20, 256)[::2], np.asfortranarray(blocks(10, 256, seed=1)), values(256, 3).T
    result = ptxgen.q4k_matvec(w, x, up=up, out_dtype="f32", **how)
    assert_close(result, activate("silu", dequantized(w, x)) * dequantized(up, x), np.float32, more=1e-4)
