import numpy as np
import pytest

from ptxgen.dtypes import bf16, e4m3, e5m2, f16, f32, tf32
from ptxgen.kernels.epilogue.section import Epilogue
from ptxgen.ops.gemm.op import Gemm, GemmShape
from ptxgen.ops.gemm.reference import reference
from ptxgen.plan.operands import Outcome
from ptxgen.verify import Problem
from ptxgen.verify.problem import scaled_error


@pytest.mark.parametrize("k", [500, 4096, 28672])
@pytest.mark.parametrize(("dtype", "out"), [(f16, f32), (bf16, bf16), (tf32, f32)], ids=str)
def test_the_bound_passes_truncated_sums_and_fails_one_dropped_instruction(dtype, out, k):
    op, shape = Gemm(dtype, dtype, out), GemmShape(48, 48, k)
    problem = Problem(op, shape)
    a, b = (problem.inputs[name][0].astype(np.float64) for name in "ab")
    # The worst that is reported of tensor cores: the sum is truncated twice in each instruction.
    depth, sums = 16 // dtype.size, np.zeros((48, 48))
    for start in range(0, k, depth):
        sums += a[:, start : start + depth] @ b[start : start + depth]
        sums.view(np.int64)[...] &= -(1 << 29)
    assert problem.judge(Outcome({"c": sums[None].astype(out.array_name)}, [])).ok
    dropped = sums - a[:, : 2 * depth] @ b[: 2 * depth]
    assert not problem.judge(Outcome({"c": dropped[None].astype(out.array_name)}, [])).ok


def hopper_fp8_sums(a, b, promoted_every):
    """As Hopper is reported to sum: 32 products and the sum so far, each cut to 14 bits of the largest."""
    total = sums = np.zeros((len(a), b.shape[1]))
    for start in range(0, len(b), 32):
        terms = np.concatenate([a[:, start : start + 32, None] * b[start : start + 32], sums[:, None]], axis=1)
        unit = 2.0 ** (np.frexp(np.abs(terms).max(axis=1))[1] - 14)
        sums = np.trunc(terms / unit[:, None]).sum(axis=1) * unit
        sums.view(np.int64)[...] &= -(1 << 39)
        if (start + 32) % promoted_every == 0:
            total, sums = total + sums, np.zeros_like(sums)
    return (total + sums)[None].astype(np.float32)


@pytest.mark.parametrize(("dtype", "k"), [(e4m3, 128), (e4m3, 4096), (e4m3, 28672), (e5m2, 28672)], ids=str)
def test_the_fp8_bound_passes_promoted_sums_and_fails_a_dropped_instruction_or_no_promotion(dtype, k):
    problem = Problem(Gemm(dtype, dtype, f32, "nt"), GemmShape(64, 64, k))
    a, b = (problem.inputs[name][0].astype(np.float64) for name in "ab")
    promoted = hopper_fp8_sums(a, b, 128)
    assert problem.judge(Outcome({"c": promoted}, [])).ok
    assert not problem.judge(Outcome({"c": promoted - np.float32(a[:, :32] @ b[:32])}, [])).ok
    assert problem.judge(Outcome({"c": hopper_fp8_sums(a, b, k)}, [])).ok == (k == 128)


def test_scales_on_numbers_worked_by_hand():
    op = Gemm(e4m3, e4m3, f32, "nt", Epilogue(f32, alpha=2.0, scales="row"))
    inputs = {"a": np.ones((2, 2, 1)), "b": np.ones((1, 1, 2)), "bias": np.float32([0.5, 0.25])}
    inputs |= {"scale_a": np.float32([[1, 2], [3, 4]]), "scale_b": np.float32([[10, 100]])}
    result = reference(op, GemmShape(2, 2, 1, 2, broadcast_b=True), inputs)["c"]
    assert result.tolist() == [[[20.5, 200.25], [40.5, 400.25]], [[60.5, 600.25], [80.5, 800.25]]]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_never_passes_wherever_it_is(bad):
    expected = np.ones(200_000)
    for at in (0, 70_000, 199_999):
        actual = expected.astype(np.float32)
        actual[at] = bad
        error, where = scaled_error(actual, expected)
        assert (np.isfinite(error), where) == (False, at)


def test_the_error_is_absolute_below_one_and_relative_above():
    assert scaled_error(np.array([0.25, 101.0]), np.array([0.0, 100.0])) == (0.25, 0)
    assert scaled_error(np.array([0.0, 150.0]), np.array([0.0, 100.0])) == (0.5, 1)


def test_the_reference_on_numbers_worked_by_hand():
    op = Gemm(epilogue=Epilogue(f32, "relu", alpha=2.0, beta=-1.0), has_last_k=True)
    inputs = {
        "a": np.float16([[[1, 2]], [[3, 4]]]),
        "b": np.float16([[[1, -1], [10, -10]]]),
        "c": np.float16([[[1, 1]], [[1, -9]]]),
        "bias": np.float32([0.5, 0.25]),
    }
    result = reference(op, GemmShape(1, 2, 2, 2, broadcast_b=True, last_k=1), inputs)["c"]
    assert result.tolist() == [[[41.5, 0]], [[5.5, 3.25]]]


@pytest.mark.parametrize(("activation", "values"), [("gelu", [-0.158808, 1.954598]), ("silu", [-0.268941, 1.761594])])
def test_activations_at_known_points(activation, values):
    result = reference(Gemm(epilogue=Epilogue(f32, activation)), GemmShape(1, 2, 0), {"bias": np.float32([-1, 2])})["c"]
    np.testing.assert_allclose(result.ravel(), values, atol=1e-6)


def test_infinity_is_right_only_beyond_the_outputs_range():
    actual = np.float16([np.inf, -np.inf])
    assert scaled_error(actual, np.array([84339.0, -70000.0]))[0] == 0
    for expected in ([60000.0, -70000.0], [84339.0, 70000.0]):
        assert scaled_error(actual, np.array(expected))[0] == np.inf


def test_a_right_kernels_worst_element_of_a_million_passes_at_k_512():
    problem = Problem(Gemm(out_dtype=f32), GemmShape(1024, 1024, 512), seed=110)
    a, b = (problem.inputs[name].astype(np.float64) for name in "ab")
    sums = np.zeros((1, 1024, 1024))
    for start in range(0, 512, 16):
        sums += a[..., start : start + 16] @ b[:, start : start + 16]
        sums.view(np.int64)[...] &= -(1 << 29)
    verdict = problem.judge(Outcome({"c": sums.astype(np.float32)}, []))
    assert 2e-5 < verdict.max_error < verdict.tolerance == pytest.approx(6e-5)
