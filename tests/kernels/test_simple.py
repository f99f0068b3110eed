"""naive, tiled, tiled_unrolled, wmma and regtile."""

import re
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from ptxgen.dtypes import bf16, e4m3, f16, f32, tf32
from ptxgen.emulator import Emulator
from ptxgen.errors import ConfigError, LaunchError
from ptxgen.kernels.epilogue.section import Epilogue
from ptxgen.ops.gemm.cases import fitted
from ptxgen.ops.gemm.op import LAYOUTS, Alignment, Gemm, GemmShape
from ptxgen.plan.manifest import read_manifest
from ptxgen.ptx.parser import parse_module
from ptxgen.spec.emit import emit
from ptxgen.verify import Problem
from tests.kernels.configs import FAR, SMALL_SIMPLE
from tests.support import assert_right, assert_right_on_edge_cases, kernel_for, output_of

FAMILIES = list(SMALL_SIMPLE)
STRIDELESS = ["naive", "tiled", "tiled_unrolled", "wmma"]
SCALAR = ["naive", "tiled", "tiled_unrolled", "regtile"]
PLAIN = GemmShape(64, 64, 64, 2)
LAST_TILE = {"naive": {"block": (16, 16)}, "tiled": {}, "tiled_unrolled": {}, "wmma": {"tile": (16, 16, 16)}}


def plain_op(family, layout="nn", **more):
    dtype = f16 if family == "wmma" else f32
    return Gemm(dtype, dtype, f32, layout, **more)


def small(family, op, shapes=(), target="sm_80", **settings):
    return kernel_for(op, list(shapes), target, family=family, **SMALL_SIMPLE[family] | settings)


@pytest.mark.parametrize(
    ("family", "dtype", "entry"),
    [
        ("naive", f32, "batched_gemm_naive"),
        ("tiled", f32, "batched_gemm_tiled"),
        ("tiled_unrolled", f16, "batched_gemm_tiled_unrolled"),
        ("wmma", f16, "batched_gemm_wmma_fp16"),
        ("wmma", bf16, "batched_gemm_wmma_bf16"),
    ],
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_plain_spec_gives_three_pointers_and_four_sizes(family, dtype, entry, layout):
    ptx = kernel_for(Gemm(dtype, dtype, dtype, layout), [PLAIN], family=family).plan().ptx()
    assert list(parse_module(ptx).entries) == [entry]
    pointers, sizes = ("a_ptr", "b_ptr", "c_ptr"), ("batch", "m", "n", "k")
    assert re.findall(r"\.param \.(\w+) (\w+)", ptx) == [*product(["u64"], pointers), *product(["u32"], sizes)]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "sizes",
    [
        (1, 1, 1, 1),
        (4, 32, 32, 32),
        (4, 64, 64, 64),
        (128, 16, 16, 16),
        (4, 128, 64, 32),
        (3, 17, 35, 19),
        (2, 65, 1, 67),
    ],
    ids=str,
)
@pytest.mark.exhaustive(most=12)
def test_the_default_kernel(device, family, sizes):
    shape = GemmShape(*sizes[1:], sizes[0])
    candidate = kernel_for(plain_op(family), [shape], family=family)
    assert candidate.op.tolerance(shape) == 2e-5
    assert_right(device, candidate, shape)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [PLAIN, GemmShape(33, 35, 37, 2, last_k=1)], ids=["plain", "strided and odd"])
@pytest.mark.exhaustive(most=10)
def test_every_layout_on_edge_cases(device, family, layout, shape):
    op = plain_op(family, layout, epilogue=Epilogue(f32, "silu", alpha=2.0, beta=1.0))
    assert_right_on_edge_cases(device, small(family, op, [shape]))


@pytest.mark.parametrize(
    ("family", "dtype"), [*product(SCALAR, [f32, f16, bf16]), ("wmma", f16)], ids=lambda each: str(each)
)
@pytest.mark.exhaustive(most=6)
def test_sm_75(device, family, dtype):
    op = Gemm(dtype, dtype, dtype, "nt" if dtype == f16 else "tn", Epilogue(bf16, "relu", beta=1.0))
    assert_right_on_edge_cases(device, small(family, op, [PLAIN], "sm_75"))


@pytest.mark.parametrize("target", ["sm_75", "sm_80"])
def test_rounding_to_bf16_is_to_nearest_even_with_or_without_the_instruction(device, target):
    ties = [0x3F808000, 0x3F818000, 0x3F808001, 0x3F807FFF, 0xBF818000, 0x00018000]
    values = np.uint32([*ties, 0x7F7FFFFF, 0x7F800000, 0xFF800000, 0x7F800001, 0xFFFFFFFF]).view(np.float32)
    op, shape = Gemm(f32, f32, bf16, epilogue=Epilogue(f32)), GemmShape(1, len(values), 0)
    problem = Problem(op.suited_to([shape]), shape)
    problem.inputs["bias"] = values
    actual = output_of(device, small("naive", op, [shape], target), problem)[0, 0]
    assert actual[:-2].view(np.uint16).tolist() == [0x3F80, 0x3F82, 0x3F81, 0x3F80, 0xBF82, 2, 0x7F80, 0x7F80, 0xFF80]
    assert np.isnan(actual[-2:].astype(np.float32)).all()


CONFIGS = [
    *(("naive", {"block": block}) for block in [(1, 1), (3, 5), (1, 256), (32, 32)]),
    *((family, {"tile": tile}) for family in ("tiled", "tiled_unrolled") for tile in (1, 5, 32)),
    ("wmma", {"tile": (16, 16, 16), "warps": (1, 1), "stages": 4}),
    ("wmma", {"tile": (96, 48, 48), "warps": (2, 3), "stages": 3}),
    ("wmma", {"tile": (128, 128, 64), "warps": (2, 4), "band": 1}),
    ("regtile", {"tile": (32, 16, 64), "warps": (1, 1), "stages": 4}),
    ("regtile", {"tile": (96, 48, 16), "warps": (3, 1), "stages": 3}),
    ("regtile", {"tile": (128, 128, 8), "warps": (2, 2), "band": 1}),
    ("regtile", {"tile": (64, 64, 32), "warps": (2, 4), "splits": 3}),
]


@pytest.mark.parametrize(("family", "settings"), CONFIGS, ids=str)
@pytest.mark.parametrize("layout", ["nt", "tn"])  # between them, both operands in both orders
@pytest.mark.exhaustive(most=8)
def test_other_configs(device, family, settings, layout):
    candidate = small(family, plain_op(family, layout), **settings)
    (m, n, k), cycle = candidate.traits().tile, candidate.traits().cycle
    assert_right(device, candidate, fitted(candidate.op, GemmShape(m + 3, n + 5, cycle * k + 3), padding=1))


@pytest.mark.parametrize(("family", "dtype"), [("wmma", bf16), ("regtile", bf16), ("regtile", f32)], ids=str)
@pytest.mark.parametrize(("a", "b", "c"), [(16, 1, 8), (8, 4, 16), (1, 16, 4)])
def test_operands_at_every_alignment(device, family, dtype, a, b, c):
    op = Gemm(dtype, dtype, dtype, "nn", alignment=Alignment(max(a, dtype.size), max(b, dtype.size), c))
    assert_right_on_edge_cases(device, small(family, op, stages=3))


@pytest.mark.parametrize("family", ["wmma", "regtile"])
@pytest.mark.parametrize(("stages", "target"), [(2, "sm_80"), (4, "sm_80"), (2, "sm_75"), (3, "sm_75")])
@pytest.mark.exhaustive(most=3)
def test_every_length_of_k_from_none_to_past_two_turns_of_the_pipeline(device, family, stages, target):
    candidate = small(family, plain_op(family), target=target, stages=stages)
    plan = candidate.plan()
    for k in (16 * steps + extra for steps in range(2 * stages + 1) for extra in (0, 1)):
        assert_right(device, candidate, fitted(candidate.op, GemmShape(9, 11, k)), plan=plan)


@pytest.mark.parametrize("family", ["wmma", "regtile"])
@pytest.mark.parametrize("last_k", [None, 1])
def test_split_k_is_right_and_repeats(device, family, last_k):
    op = plain_op(family, "tn", epilogue=Epilogue(f16, "gelu", beta=1.0))
    candidate = small(family, op, [replace(PLAIN, last_k=last_k)], splits=3)
    assert_right_on_edge_cases(device, candidate)
    first, second = (output_of(device, candidate, Problem(candidate.op, GemmShape(40, 40, 200))) for _ in range(2))
    np.testing.assert_array_equal(first.view(np.uint32), second.view(np.uint32))


@pytest.mark.parametrize("dtype", [f32, tf32], ids=str)
def test_scalar_families_keep_every_bit_of_f32_and_agree_on_every_bit(device, dtype):
    shape = GemmShape(19, 21, 70)
    op = Gemm(dtype, dtype, f32).suited_to([shape])
    problem = Problem(op, shape)
    problem.inputs["b"].view(np.uint32)[...] |= 1
    problem.inputs["a"][0, 0] = np.arange(70) == 3  # so the first row of c is a row of b
    first, *others = (output_of(device, small(family, op), problem) for family in SCALAR)
    np.testing.assert_array_equal(first[0, 0], problem.inputs["b"][0, 3])
    for other in others:
        np.testing.assert_array_equal(other.view(np.uint32), first.view(np.uint32))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("layout", "shape"), FAR)
@pytest.mark.exhaustive(most=10)
def test_strided_operands_past_2_to_the_31_elements(device, family, layout, shape):
    candidate = small(family, plain_op(family, layout), [shape])
    spans = [tensor.span(candidate.op.sizes(shape)) for tensor in candidate.op.tensors]
    if device.name != "emulator" and sum(spans) > 0.8 * device.memory:
        pytest.skip(f"{device.name} has too little memory")
    assert_right(device, candidate, shape)


@pytest.mark.parametrize("family", STRIDELESS)
@pytest.mark.parametrize(
    "shape", [GemmShape(16, 16, 24, 2**25 + 3), GemmShape(2**28 + 16, 16, 24)], ids=["batches", "rows"]
)
def test_contiguous_operands_past_2_to_the_32_elements(family, shape):
    """Only the grid's last block runs, on the only pages that exist."""
    candidate = kernel_for(plain_op(family), [shape], family=family, **LAST_TILE[family])
    op, plan, device = candidate.op, candidate.plan(), Emulator()
    corner, sizes = Problem(op, GemmShape(16, 16, 24)), op.sizes(shape)
    spans = {tensor.name: tensor.span(sizes) for tensor in op.tensors}
    assert min(spans["a"] // op.a_dtype.size, spans["c"] // f32.size) > 2**32
    starts = {name: device.allocate(name, span) for name, span in spans.items()}
    for name, values in corner.inputs.items():
        device.upload(starts[name] + spans[name] - values.nbytes, values.reshape(-1).view(np.uint8))

    (call,) = plan.calls(sizes, starts)
    layer, place = divmod(shape.batch - 1, call.grid[1])
    ptx = plan.ptx().replace("%nctaid.y", str(call.grid[1]))
    for axis, index in zip("xyz", (call.grid[0] - 1, place, layer), strict=True):
        ptx = ptx.replace(f"%ctaid.{axis}", str(index))
    assert device.run(ptx, [replace(call, grid=(1, 1, 1))]) == []
    actual = device.download(starts["c"] + spans["c"] - 1024, 1024).view(np.float32)
    np.testing.assert_allclose(actual, corner.expected.reshape(-1), rtol=0, atol=2e-5)


FEWEST_THREADS = {"naive": {"block": (1, 2)}, "tiled": {"tile": 2}, "tiled_unrolled": {"tile": 2}}
FEWEST_THREADS |= {"wmma": {"tile": (16, 16, 16), "warps": (1, 1)}, "regtile": {"tile": (32, 16, 8), "warps": (1, 1)}}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.exhaustive(most=2)
def test_a_batch_too_large_for_the_grid_goes_in_layers(device, family, monkeypatch):
    shape = GemmShape(1, 2, 2, 70_000)
    if device.name == "emulator" and family == "regtile":  # the same code, with a limit that is passed sooner
        monkeypatch.setattr("ptxgen.ops.gemm.kernels.parts.scheduler.MAX_GRID", (2**31 - 1, 4, 65535))
        shape = replace(shape, batch=11)
    candidate = small(family, plain_op(family), [shape], **FEWEST_THREADS[family])
    plan = candidate.plan()
    (call,) = plan.calls(candidate.op.sizes(shape), dict.fromkeys("abc", 0))
    assert call.grid[2] > 1
    assert_right(device, candidate, shape, plan=plan)


@pytest.mark.parametrize("family", FAMILIES)
def test_an_empty_output_launches_nothing(family):
    candidate = small(family, plain_op(family), [PLAIN])
    for empty in (GemmShape(0, 8, 8), GemmShape(8, 0, 8), GemmShape(8, 8, 8, batch=0)):
        assert candidate.plan().calls(candidate.op.sizes(empty), dict.fromkeys("abc", 0)) == []


@pytest.mark.parametrize("family", STRIDELESS)
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lda": 72}, "needs a contiguous: lda must equal k, but lda is 72"),
        ({"broadcast_b": True}, r"needs b contiguous: stride_b must equal k \* n"),
        ({"stride_c": 8192}, "needs c contiguous"),
    ],
)
def test_a_kernel_with_no_strides_refuses_operands_that_have_them(family, changes, message):
    kernel = emit("plain", small(family, plain_op(family), [PLAIN]), [PLAIN])
    for plan in (kernel.plan, read_manifest(kernel.manifest(), kernel.ptx)):
        with pytest.raises(LaunchError, match=message):
            plan.calls(kernel.candidate.op.sizes(replace(PLAIN, **changes)), dict.fromkeys("abc", 0))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "changes", [{"lda": 32}, {"stride_c": 512}, {"broadcast_b": True}, {"out_offset": 3}, {"last_k": 5}], ids=str
)
def test_a_shape_that_is_not_plain_gets_the_parameters_that_it_needs(device, family, changes):
    shapes = [GemmShape(8, 8, 8), GemmShape(16, 16, 24, 2, **changes)]
    candidate = small(family, plain_op(family), shapes)
    assert {"lda", "ldb", "ldc", "stride_b"} <= {each.name for each in candidate.plan().launches[0].arguments}
    assert_right(device, candidate, shapes[1])


@pytest.mark.parametrize(("family", "target"), [("mma", "sm_80"), ("wgmma", "sm_90a"), ("regtile", "sm_80")])
def test_the_other_families_take_strides_whatever_the_shapes_were(device, family, target):
    candidate = kernel_for(Gemm(), [PLAIN], target, family=family)
    assert candidate.op == Gemm()
    assert_right(device, candidate, GemmShape(9, 16, 24, 2, lda=32, ldc=40, broadcast_b=True))


@pytest.mark.parametrize("family", FAMILIES)
def test_odd_sizes_run_or_are_refused_by_their_alignment(device, family):
    candidate, odd = small(family, plain_op(family), [PLAIN]), GemmShape(5, 7, 9, 2)
    if family in ("wmma", "regtile"):
        with pytest.raises(LaunchError, match="needs a aligned to 16 bytes"):
            candidate.plan().check(candidate.op.sizes(odd))
    else:
        assert_right(device, candidate, odd)


@pytest.mark.parametrize(
    ("dtype", "target", "choices", "message"),
    [
        (f32, "sm_80", {"family": "naive", "block": (64, 32)}, "2048 threads; the most is 1024"),
        (f32, "sm_80", {"family": "tiled", "tile": 64}, "between 1 and 32, not 64"),
        (f32, "sm_80", {"family": "tiled", "tile": (16, 16, 16)}, "is one number, such as 16"),
        (f32, "sm_80", {"family": "naive", "tile": 16}, "the naive family has no 'tile'"),
        (f32, "sm_80", {"prefetch": True}, "the regtile family has no 'prefetch'"),
        (f32, "sm_80", {"tile": (128, 128, 24)}, "one of 8, 16, 32, 64, not 24"),
        (f32, "sm_80", {"tile": (48, 64, 16)}, "m must be a multiple of 32, not 48"),
        (f32, "sm_80", {"tile": (64, 64, 16), "warps": (4, 1)}, "multiple of 32 rows, so 4 warps cannot share 64 rows"),
        (f32, "sm_80", {"tile": (256, 256, 8), "warps": (2, 2)}, "at least 576 registers.*can have 255"),
        (f32, "sm_80", {"tile": (256, 256, 8), "warps": (8, 8)}, "at most 1024 threads, and 8x8 warps are 2048"),
        (f32, "sm_80", {"warps": (3, 3)}, "none of the usual tiles works"),
        (f32, "sm_80", {"stages": 1}, "stages must be 2 or more"),
        (f32, "sm_75", {"tile": (128, 128, 32), "stages": 3}, "104,448 bytes of shared memory.*sm_75.*65,536"),
        (f16, "sm_75", {"tile": (128, 128, 64)}, "71,680 bytes of shared memory.*sm_75.*65,536"),
        (f16, "sm_75", {"tile": (64, 64, 24)}, "k must be a multiple of 16, not 24"),
        (bf16, "sm_75", {"family": "wmma"}, "bf16 on sm_80 or later, not sm_75"),
        (tf32, "sm_80", {"family": "wmma"}, "takes f16 or bf16, not tf32"),
        (e4m3, "sm_90a", {"family": "scalar"}, "not e4m3"),
    ],
)
def test_a_config_that_cannot_work_is_refused_with_its_rule(dtype, target, choices, message):
    with pytest.raises(ConfigError, match=message):
        kernel_for(Gemm(dtype, dtype, f32), [], target, **choices)
