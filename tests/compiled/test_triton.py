"""Kernels of our own, as Triton compiles them."""

import numpy as np
import pytest

from ptxgen.dtypes import s64, u64
from ptxgen.plan.plan import Scalar
from ptxgen.ptx.parser import parse_module
from tests.compiled.launching import Boxed, Unwritten, results, uniform

ARCHITECTURES = [80, 90]


def run(device, kernel, blocks, *arguments):
    ptx, facts = kernel.asm["ptx"], kernel.metadata
    scratch = Unwritten((blocks * facts.global_scratch_size,), np.uint8)
    threads = parse_module(ptx).entries[facts.name].directive("reqntid")
    return results(device, ptx, facts.name, blocks, threads, *arguments, scratch, Scalar(u64, 0), shared=facts.shared)[
        :-1
    ]


@pytest.mark.parametrize(("architecture", "block", "warps"), [(80, 64, 4), (90, 64, 4), (90, 128, 8)])
def test_attention(device, triton_kernels, architecture, block, warps):
    types = "*fp16 *fp16 *fp16 *fp32 i32 fp32"
    kernel = triton_kernels.compiled(triton_kernels.attention, architecture, types, warps, BLOCK=block, DIM=64)
    assert ("wgmma" in kernel.asm["ptx"]) == (architecture == 90)
    q, k, v = (uniform(176, 64, dtype=np.float16, seed=seed) for seed in range(3))
    out = run(device, kernel, -(-176 // block), q, k, v, Unwritten((176, 64)), 176, 0.5)[-1]
    weights = np.tril(np.exp(q.astype(float) @ k.astype(float).T * 0.5))
    np.testing.assert_allclose(out, weights / weights.sum(axis=1, keepdims=True) @ v, atol=1e-3)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_reductions_scans_and_a_sort(device, triton_kernels, architecture):
    types = "*bf16 *fp32 *fp32 *fp32 *i32 *fp32 i32"
    kernel = triton_kernels.compiled(triton_kernels.row_statistics, architecture, types, BLOCK=512)
    x, rows = uniform(5, 400, dtype="bfloat16"), Unwritten((5, 400))
    outputs = run(device, kernel, 5, x, rows, rows, rows, Unwritten((5,), np.int32), np.zeros(400, np.float32), 400)[1:]
    x = x.astype(float)
    normed = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)
    for actual, expected in zip(outputs, [normed, x.cumsum(1), np.sort(x), x.argmax(1), x.sum(0)], strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_lock_across_blocks(device, triton_kernels):
    kernel, x = triton_kernels.compiled(triton_kernels.locked_sum, 90, "*fp32 *fp32 *i32", BLOCK=512), uniform(6, 512)
    out = run(device, kernel, 6, x, np.zeros(512, np.float32), np.int32([0]))[1]
    np.testing.assert_allclose(out, x.sum(axis=0), atol=1e-6)


@pytest.mark.parametrize("architecture", [89, 90])
@pytest.mark.parametrize(
    ("types", "dtypes"),
    [
        ("*i8 *i8 *i32", "int8 int8 int32"),
        ("*fp8e5 *fp8e4nv *fp32", "float8_e5m2 float8_e4m3fn float32"),
        ("*fp32 *fp32 *fp32", "float32 float32 float32"),
        ("*fp16 *fp16 *fp16", "float16 float16 float16"),
    ],
)
def test_products_of_every_type(device, triton_kernels, architecture, types, dtypes):
    kernel = triton_kernels.compiled(triton_kernels.product, architecture, f"{types} i32", M=64, N=32)
    assert ("wgmma" if architecture == 90 else "mma.sync") in kernel.asm["ptx"]
    a, b = (np.random.default_rng(rows).integers(-3, 4, (rows, 256)) for rows in (64, 32))
    a_type, b_type, c_type = dtypes.split()
    c = run(device, kernel, 1, a.astype(a_type), b.astype(b_type), Unwritten((64, 32), c_type), 256)[-1]
    np.testing.assert_array_equal(c, a @ b.T)


def described(array, *box):
    """Triton passes a tensor map with the array's shape and strides."""
    strides = np.cumprod([1, *array.shape[:0:-1]])[::-1].tolist()
    return Boxed(array, box, 128), *array.shape, *(Scalar(s64, stride) for stride in strides)


@pytest.mark.parametrize("own_maps", [False, True])
def test_a_persistent_batched_gemm_on_3d_tensor_maps(device, triton_kernels, own_maps):
    a, b, c = uniform(16, 48, 208, dtype="f2"), uniform(16, 208, 80, dtype="f2"), Unwritten((16, 48, 80), "f2")
    if own_maps:
        kernel = triton_kernels.compiled(triton_kernels.batched_with_own_maps, 90, "*fp16 *fp16 *fp16 i32 i32 i32 i32")
        arguments = a, b, c, 16, 48, 80, 208
    else:
        maps = " ".join(f"tensordesc<fp16[1,{rows},64]>" for rows in (128, 64, 128))
        kernel = triton_kernels.compiled(triton_kernels.batched, 90, f"{maps} i32 i32 i32")
        arguments = *described(a, 1, 128, 64), *described(b, 1, 64, 64), *described(c, 1, 128, 64), 16, 80, 208
    assert "cp.async.bulk.tensor.3d" in kernel.asm["ptx"]
    np.testing.assert_allclose(run(device, kernel, 5, *arguments)[-1], a.astype(float) @ b.astype(float), 2e-3, 2e-3)


def test_a_persistent_warp_specialised_gemm(device, triton_kernels):
    types = "tensordesc<fp16[128,64]> tensordesc<fp16[64,64]> *fp32 i32 i32"
    kernel = triton_kernels.compiled(triton_kernels.specialised, 90, types, stages=2)
    assert "setmaxnreg" in kernel.asm["ptx"]
    a, b = uniform(592, 208, dtype="f2"), uniform(208, 64, dtype="f2")
    # The two consumers take half of a's rows each, so its box is half of what the types say.
    c = run(device, kernel, 2, *described(a, 64, 64), *described(b, 64, 64), Unwritten((592, 64)), 592, 208)[-1]
    np.testing.assert_allclose(c, a.astype(float) @ b, atol=1e-4)
