from dataclasses import replace

import numpy as np
import pytest

from ptxgen.dtypes import bf16, f16, f32
from ptxgen.kernels.epilogue.section import Epilogue
from ptxgen.ops.gemm.op import Gemm, GemmShape
from ptxgen.verify import Problem
from tests.kernels.configs import SMALL_SIMPLE
from tests.support import assert_right, assert_right_on_edge_cases, kernel_for, output_of

FUSED = [
    ((19, 33, 35), f16, f32, f32, "tn"),
    ((16, 16, 32), f16, f16, f16, "nn"),
    ((3, 7, 0), f16, f32, f16, "nn"),
    ((0, 7, 3), f16, f32, f16, "nn"),
    ((17, 19, 33), bf16, bf16, bf16, "nn"),
    ((1, 3, 17), bf16, f32, f32, "tn"),
]
SMALL = {"tile": (64, 32, 32), "warps": (2, 1), "stages": 2}
EACH_EPILOGUE = {"mma": SMALL | {"splits": 1}, "split-K": SMALL | {"splits": 2}}
EACH_EPILOGUE |= {family: settings | {"family": family} for family, settings in SMALL_SIMPLE.items()}
_WGMMA = {"family": "wgmma", "target": "sm_90a", "tile": (64, 64, 32), "consumers": 1, "splits": 1, "swap": False}
EACH_EPILOGUE |= {
    "wgmma": _WGMMA,
    "wgmma swapped": _WGMMA | {"tile": (8, 64, 32), "swap": True},
    "wgmma cluster sum": _WGMMA | {"splits": 2, "cluster_sum": True},
}
each_epilogue = pytest.mark.parametrize("settings", EACH_EPILOGUE.values(), ids=EACH_EPILOGUE)


@pytest.mark.parametrize("activation", ["none", "relu", "gelu", "silu"])
@pytest.mark.parametrize(("sizes", "inputs", "bias", "out", "layout"), FUSED, ids=str)
@pytest.mark.exhaustive(most=6)
def test_fused_cases_are_right_and_the_same_in_every_configuration(
    device, sizes, inputs, bias, out, layout, activation
):
    shape = GemmShape(*sizes)
    op = Gemm(inputs, inputs, out, layout, Epilogue(bias, activation)).suited_to([shape])
    assert op.tolerance(shape) == {f32: 4e-5, f16: 0.002, bf16: 0.012}[out]
    chosen = [kernel_for(op, [shape], family=kind) for kind in ("scalar", "tensor_core", "auto")]
    named = [kernel_for(op, [shape], **EACH_EPILOGUE[family]) for family in SMALL_SIMPLE]
    for candidate in dict.fromkeys(chosen + named):
        assert_right(device, candidate, shape)
    choices = [{}, SMALL | {"stages": 1, "prefetch": False}, {"tile": (96, 64, 64), "warps": (3, 2), "repack": True}]
    choices = [each | {"splits": 1} for each in choices] + [EACH_EPILOGUE["wmma"]]
    first, *others = (output_of(device, kernel_for(op, [shape], **each), Problem(op, shape)) for each in choices)
    for other in others:
        np.testing.assert_array_equal(other.view(np.uint8), first.view(np.uint8))


@pytest.mark.parametrize("splits", [1, 3])
@pytest.mark.parametrize(("out", "ldc"), [(f16, 8), (bf16, 4), (bf16, 2), (f16, 1), (f32, 4), (f32, 2), (f32, 1)])
@pytest.mark.exhaustive(most=7)
def test_alpha_beta_bias_and_activation_at_every_output_alignment(device, out, ldc, splits):
    op = Gemm(f16, f16, out, "nt", Epilogue(bf16, "silu", alpha=2.0, beta=-1.0))
    candidate = kernel_for(op, [GemmShape(8, 1, 8, ldc=ldc)], splits=splits, **SMALL)
    assert candidate.op.alignment.c == ldc * out.size
    assert_right_on_edge_cases(device, candidate)


@each_epilogue
@pytest.mark.parametrize("activation", ["relu", "gelu", "silu"])
def test_activations_stay_finite_for_large_inputs_and_pass_nan_on(device, activation, settings):
    values = np.array(
        [-3e38, -1e20, -1e4, -90, -11, -5, -1e-30, 0, 1e-3, 5, 11, 90, 1e4, 1e20, 3e38, np.nan], np.float32
    )
    op, shape = Gemm(f16, f16, f32, epilogue=Epilogue(f32, activation)), GemmShape(1, len(values), 0)
    problem = Problem(op, shape)
    problem.inputs["bias"] = values
    actual = output_of(device, kernel_for(op, [shape], **settings), problem)[0, 0]
    assert np.isnan(actual[-1])
    np.testing.assert_allclose(actual[:-1], problem.expected[0, 0, :-1], rtol=1e-5, atol=1e-6)


@each_epilogue
def test_the_output_is_rounded_once(device, settings):
    # 1 + 2^-11 is a tie in f16. Rounded before the bias is added it gives 1, and after it the next number up.
    op, shape = Gemm(epilogue=Epilogue(f32)), GemmShape(1, 1, 2)
    problem = Problem(op.suited_to([shape]), shape)
    problem.inputs |= {"a": np.float16([[[1, 2**-11]]]), "b": np.float16([[[1], [1]]]), "bias": np.float32([2**-20])}
    assert output_of(device, kernel_for(op, [shape], **settings), problem).item() == 1 + 2**-10


@each_epilogue
def test_with_beta_zero_the_old_output_is_not_read(device, settings):
    op, shape = Gemm(epilogue=Epilogue(beta=1.0)), GemmShape(33, 40, 64)
    unread = replace(op, epilogue=Epilogue(beta=0.0))
    assert "c" not in Problem(unread, shape).inputs
    assert_right(device, kernel_for(op, [shape], **settings), shape, unread)
