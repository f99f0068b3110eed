"""Elementary functions and reductions."""

import numpy as np
import pytest

from ptxgen import builder
from ptxgen.builder import Builder, block, warp
from ptxgen.dtypes import f16, f32, s32
from ptxgen.errors import BuildError
from ptxgen.plan import Plan, Tensor
from ptxgen.plan.operands import run_plan
from ptxgen.ptx import tools

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-30, -1e-30, 3e38, -3e38, 88.7, 88.8, -87.0, 0.2999, 0.3001]
VALUES = np.float32([*SPECIAL, *np.linspace(-80, 80, 498), *np.geomspace(1e-4, 10, 256), *-np.geomspace(1e-4, 10, 256)])


@pytest.mark.parametrize(
    ("name", "reference", "relative", "absolute"),
    [
        ("exp", np.exp, 6e-7, 0),
        ("log", np.log, 4e-7, 4e-7),
        ("sqrt", np.sqrt, 6e-8, 0),
        ("rsqrt", lambda x: 1 / np.sqrt(x), 3e-7, 0),
        ("tanh", np.tanh, 2e-6, 0),
    ],
)
def test_a_function_is_accurate_and_has_the_right_limits(device, ptxas, name, reference, relative, absolute):
    b = Builder(name, "sm_75", threads=len(VALUES))
    x, y = (b.tensor(Tensor.dense(each, f32, [len(VALUES)], role)) for each, role in (("x", "input"), ("y", "output")))
    y[b.thread.x] = getattr(builder, name)(x[b.thread.x])
    outcome = run_plan(device, plan := Plan(b.launch(1)), {}, {"x": VALUES})
    with np.errstate(all="ignore"):
        exact = reference(VALUES.astype(np.float64))
        exact = np.where(np.isinf(exact.astype(np.float32)), exact.astype(np.float32), exact)
    np.testing.assert_allclose(outcome.outputs["y"], exact, rtol=relative, atol=absolute)
    assert tools.assemble(plan.ptx(), "sm_75").cubin


@pytest.mark.parametrize("how", ["sum", "max", "min"])
@pytest.mark.parametrize(("threads", "dtype"), [((32, 1, 1), f32), ((96, 1, 1), s32), ((8, 4, 4), f32)])
def test_every_thread_gets_a_blocks_reduction_in_every_turn_of_a_loop(device, how, threads, dtype):
    count = int(np.prod(threads))
    values = np.random.default_rng(0).integers(-99, 99, (3, count)).astype(dtype.array_name)
    b = Builder("reduce", "sm_80", threads)
    x, y = (b.tensor(Tensor.dense(name, dtype, values.shape, role)) for name, role in (("x", "input"), ("y", "output")))
    own = (b.thread.z * threads[1] + b.thread.y) * threads[0] + b.thread.x
    with b.range(0, 3) as row:
        y[row, own] = block.reduce(b, x[row, own], how)
    outcome = run_plan(device, Plan(b.launch(1)), {}, {"x": values})
    assert outcome.findings == []
    assert outcome.outputs["y"].tolist() == [[each] * count for each in getattr(values, how)(axis=1)]


def test_misuse_is_named():
    b = Builder("any", "sm_80", threads=40)
    for misuse, cause in [
        (lambda: block.reduce(b, b.thread.x), "whole warps"),
        (lambda: warp.reduce(b.thread.x, "mean"), "sum, max or min"),
        (lambda: builder.exp(b.constant(f32, 1.0).to(f16)), "f32"),
    ]:
        with pytest.raises(BuildError, match=cause):
            misuse()
