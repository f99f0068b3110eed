import numpy as np
import pytest

from ptxgen.builder import Builder, Mbarrier, cluster, commit_copies, copy_async, tma, wait_copies, warp, warpgroup
from ptxgen.dtypes import bf16, f16, f32, f64, pred, s32, u8, u32, u64
from ptxgen.emulator import Emulator
from ptxgen.errors import BuildError, ConfigError
from ptxgen.plan import Plan, Symbol, Tensor, ceil_div
from ptxgen.plan.arrays import array_dtype
from ptxgen.plan.operands import run_plan
from ptxgen.ptx import ir, tools
from ptxgen.ptx.parser import parse_module

FLOATS = [[1.5, -2.0, 1 + 2**-12, 3e20], [0.25, 7.0, 1 - 2**-12, 1e-3], [4.0, 0.5, -1.0, 0.0]]
WORDS = [[7, 2**32 - 1, 70_000, 0], [3, 2, 70_000, 9], [1, 5, 2**31, 2**32 - 1]]
SIGNED = [[7, -7, 7, -(2**31)], [2, 2, -2, 3], [0, 1, 2, 3]]


def wide(x):
    return x.astype(np.float64 if x.dtype.kind == "f" else object)


OPERATIONS = [
    ("add.f32", f32, FLOATS, lambda b, x, y, z: x + y, lambda x, y, z: x + y),
    ("sub.f32", f32, FLOATS, lambda b, x, y, z: x - y, lambda x, y, z: x - y),
    ("mul.f32", f32, FLOATS, lambda b, x, y, z: x * y, lambda x, y, z: x * y),
    ("div.rn.f32", f32, FLOATS, lambda b, x, y, z: x / y, lambda x, y, z: x / y),
    ("fma.rn.f32", f32, FLOATS, lambda b, x, y, z: b.fma(x, y, z), lambda x, y, z: wide(x) * y + z),
    ("add.u32", u32, WORDS, lambda b, x, y, z: x + y, lambda x, y, z: x + y),
    ("mul.lo.u32", u32, WORDS, lambda b, x, y, z: x * y, lambda x, y, z: x * y),
    ("mul.wide.u32", u32, WORDS, lambda b, x, y, z: b.mul_wide(x, y), lambda x, y, z: wide(x) * wide(y)),
    ("mad.lo.u32", u32, WORDS, lambda b, x, y, z: b.mad(x, y, z), lambda x, y, z: x * y + z),
    ("shr.u32", u32, WORDS, lambda b, x, y, z: x // 4, lambda x, y, z: x // 4),
    ("rem.u32", u32, WORDS, lambda b, x, y, z: x % 6, lambda x, y, z: x % 6),
    ("div.s32", s32, SIGNED, lambda b, x, y, z: x // y, lambda x, y, z: np.trunc(x / y)),
    ("sub.s32", s32, SIGNED, lambda b, x, y, z: 5 - z, lambda x, y, z: 5 - z),
    ("min.s32", s32, SIGNED, lambda b, x, y, z: x.min(y), lambda x, y, z: np.minimum(x, y)),
    ("cvt.u64.s32", s32, SIGNED, lambda b, x, y, z: x.to(u64), lambda x, y, z: x.astype(np.uint64)),
    ("cvt.rzi.s32.f32", f32, FLOATS, lambda b, x, y, z: (y * -1.5).to(s32), lambda x, y, z: np.trunc(y * -1.5)),
    ("cvt.rn.f16.f32", f32, FLOATS, lambda b, x, y, z: y.to(f16), lambda x, y, z: y),
    ("cvt.rn.bf16.f32", f32, FLOATS, lambda b, x, y, z: x.to(bf16).to(f64), lambda x, y, z: x.astype("bfloat16")),
    ("cvt.u8.u32", u32, WORDS, lambda b, x, y, z: x.to(u8), lambda x, y, z: x % 256),
    (
        "selp.f32",
        f32,
        FLOATS,
        lambda b, x, y, z: b.select((x > y) & ~(z == 0), x, -z),
        lambda x, y, z: np.where((x > y) & (z != 0), x, -z),
    ),
]
operations = pytest.mark.parametrize(
    ("opcode", "dtype", "data", "build", "expect"), OPERATIONS, ids=[o[0] for o in OPERATIONS]
)


def plan_of(dtype, build):
    b = Builder("operation", "sm_80", threads=4)
    inputs = b.tensor(Tensor.dense("inputs", dtype, [3, 4]))
    result = build(b, *(inputs[row, b.thread.x] for row in range(3)))
    b.tensor(Tensor.dense("out", result.dtype, [4], "output"))[b.thread.x] = result
    return Plan(b.launch(1))


def run(device, launch, sizes=None, **arrays):
    outcome = run_plan(device, Plan(launch), sizes or {}, arrays)
    assert outcome.findings == []
    return outcome.outputs["out"]


@operations
def test_an_operation_is_in_the_text_even_if_unused(opcode, dtype, data, build, expect):
    b = Builder("unused", "sm_80", threads=1)
    build(b, *(b.constant(dtype, row[0]) for row in data))
    (kernel,) = parse_module(Plan(b.launch(1)).ptx()).functions
    assert [each.opcode for each in ir.instructions(kernel.body)].count(opcode) == 1


@operations
def test_an_operation_has_the_right_value(device, opcode, dtype, data, build, expect):
    inputs = np.array(data, array_dtype(dtype))
    actual = run(device, plan_of(dtype, build).launches[0], inputs=inputs)
    np.testing.assert_array_equal(actual, expect(*inputs).astype(actual.dtype))


@operations
def test_ptxas_takes_an_operation(ptxas, opcode, dtype, data, build, expect):
    assert tools.assemble(plan_of(dtype, build).ptx(), "sm_80").entries["operation"].registers > 0


def test_loops_branches_and_shuffles(device, ptxas):
    rows, columns = Symbol("rows"), Symbol("columns")
    b = Builder("row_sums", "sm_80", threads=128)
    x, out = b.tensor(Tensor.dense("x", f16, [rows, columns])), b.tensor(Tensor.dense("out", f32, [rows], "output"))
    row, lane = b.block.x * 4 + b.thread.x // 32, b.thread.x % 32
    with b.if_(row < x.shape[0]):
        total = b.var(f32, 0.0)
        with b.range(lane, x.shape[1], step=32) as column:
            total.set(total + x[row, column].to(f32))
        for distance in (16, 8, 4, 2, 1):
            total.set(total + warp.shuffle_xor(total, distance))
        with b.if_(lane == 0):
            with b.if_(row % 2 == 0):
                out[row] = total
            with b.else_():
                out[row] = -total
    launch = b.launch(ceil_div(rows, 4))
    assert [param.name for param in launch.kernel.params] == ["x_ptr", "out_ptr", "rows", "columns"]
    assert tools.assemble(Plan(launch).ptx(), "sm_80").entries
    values = np.random.default_rng(0).integers(-9, 9, (7, 75)).astype(np.float16)
    actual = run(device, launch, {"rows": 7, "columns": 75}, x=values)
    np.testing.assert_array_equal(actual, values.sum(axis=1) * (-1) ** np.arange(7))


@pytest.mark.parametrize(
    ("shuffle", "source"), [(warp.shuffle_down, [*range(5, 32), *range(27, 32)]), (warp.broadcast, [5] * 32)]
)
def test_a_shuffle_reads_the_right_lane(device, shuffle, source):
    b = Builder("shuffle", "sm_80", threads=32)
    b.tensor(Tensor.dense("out", u32, [32], "output"))[b.thread.x] = shuffle(b.thread.x * 3, 5)
    np.testing.assert_array_equal(run(device, b.launch(1)), np.array(source) * 3)


def test_shared_memory_and_asynchronous_copies(device):
    b = Builder("reverse", "sm_80", threads=(8, 8))
    x, out = b.tensor(Tensor.dense("x", u32, [64])), b.tensor(Tensor.dense("out", u32, [64], "output"))
    b.shared(4)
    staged, thread = b.shared(256), b.thread.y * 8 + b.thread.x
    copy_async(staged + thread * 4, x.pointer(thread), 4, mask=thread >= 60)
    commit_copies(b)
    wait_copies(b)
    b.barrier()
    out[thread] = (staged + (63 - thread) * 4).load(u32)
    launch = b.launch(1)
    assert launch.shared == 128 + 256
    assert run(device, launch, x=np.arange(64, dtype=np.uint32)).tolist() == [0] * 4 + list(range(59, -1, -1))


def test_a_value_does_not_follow_the_var_that_it_came_from(device):
    b = Builder("snapshot", "sm_80", threads=1)
    out, var = b.tensor(Tensor.dense("out", u32, [4], "output")), b.var(u32, 1)
    copies = [var + 0, var * 1, var.to(s32).to(u32), var >> 0]
    var.set(2)
    for index, copy in enumerate(copies):
        out[index] = copy
    assert run(device, b.launch(1)).tolist() == [1] * 4


def escaped(b):
    with b.if_(b.thread.x == 0):
        inner = b.thread.x + 1
    return inner + 1


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda b: b.thread.x + b.constant(f32, 1), r"convert with \.to\(u32\)"),
        (lambda b: b.thread.x + 0.5, "0.5 does not fit u32"),
        (lambda b: b.thread.x + -1, "-1 does not fit u32"),
        (lambda b: b.constant(f32, 1e39), "does not fit f32"),
        (lambda b: bool(b.thread.x < 3), "no value while generating"),
        (lambda b: range(b.thread.x), "no value while generating"),
        (escaped, "block that has closed"),
        (lambda b: b.thread.x + Builder("other", "sm_80", 1).thread.x, "another builder"),
        (lambda b: b.thread.x / 2, "needs floats"),
        (lambda b: b.thread.x // 0, "division by zero"),
        (lambda b: b.constant(f16, 1) * b.constant(f16, 1), "no arithmetic on f16"),
        (lambda b: b.constant(u32, 1).to(pred), "no conversion"),
        (lambda b: b.if_(True).__enter__(), "must be a predicate"),
        (lambda b: b.else_().__enter__(), "straight after an if_"),
        (lambda b: b.tensor(Tensor.dense("x", f32, [1])).__setitem__(0, 1.0), "is an input"),
        (lambda b: b.tensor(Tensor.dense("x", f32, [1, 1]))[0], "has 2 axes"),
        (lambda b: b.size(Symbol("m") * 2), "needs a name"),
        (lambda b: (b.size(Symbol("m")), b.size(Symbol("m", u64))), "two different parameters"),
        (lambda b: b.shared(8, alignment=24), "power of two"),
        (lambda b: tma.store(b.constant(u64, 0), [], b.shared(8)), "1 to 5 coordinates"),
        (lambda b: warp.store_matrices(b.shared(8), [b.thread.x] * 3), "1, 2 or 4 matrices"),
        (lambda b: cluster.send(b.shared(16), [], Mbarrier.allocate(b)), "from in_block"),
        (lambda b: warpgroup.mma([b.var(f32, 0)] * 3, *[warpgroup.Matrix(b.thread.x, f16)] * 2, None), "by 6 columns"),
        (lambda b: Builder("a-b", "sm_80", 1), "not a PTX identifier"),
    ],
)
def test_a_misuse_raises_where_it_is_written(misuse, message):
    with pytest.raises(BuildError, match=message):
        misuse(Builder("misuse", "sm_80", threads=32))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: Builder("k", "sm_80", 1025), "1 to 1024 threads"),
        (lambda: Builder("k", "sm_75", 32).shared(65537), "65,537 bytes.*65,536"),
        (lambda: commit_copies(Builder("k", "sm_75", 32)), "sm_75 has no cp.async"),
        (lambda: warpgroup.fence(Builder("k", "sm_90", 128)), "sm_90 has no wgmma"),
        (lambda: Builder("k", "sm_80", 32).await_earlier_launch(), "sm_80 has no griddepcontrol"),
        (lambda: Builder("k", "sm_80", 32, cluster=2), "needs sm_90"),
    ],
)
def test_what_the_target_lacks_is_refused(misuse, message):
    with pytest.raises(ConfigError, match=message):
        misuse()


@pytest.mark.parametrize("waits_first", [True, False])
def test_a_kernel_that_starts_early_must_wait_and_makes_no_read_only_load(waits_first):
    b = Builder("early", "sm_90", 32)
    source, out = b.tensor(Tensor.dense("x", f32, [1])), b.tensor(Tensor.dense("out", f32, [1], "output"))
    early = None if waits_first else source[0]
    b.await_earlier_launch()
    out[0] = source[0] if waits_first else early
    plan = Plan(b.launch(1))
    outcome = run_plan(Emulator(), plan, {}, {"x": np.float32([3])})
    assert (outcome.outputs["out"], [each.kind for each in outcome.findings]) == ([3], ["race"] * (not waits_first))
    assert (".nc" in plan.ptx()) != waits_first
