"""Gated activations and residuals, from exported C."""

import pytest
import yaml

from ptxgen.cuda import CudaDevice
from ptxgen.ops.gemm.cases import in_place
from ptxgen.ops.gemm.op import GemmShape
from ptxgen.ops.grouped_gemm.op import GroupedShape
from ptxgen.spec import load_spec
from tests.cuda.standin.worker import with_stand_in
from tests.export.harness import OK, REFUSED, Program

pytestmark = pytest.mark.usefixtures("ptxas")
GATED = """
op: gemm
shape: {m: 24, n: 80, k: 40}
epilogue: {bias: f32, activation: swiglu, residual: f16}
kernel: {family: mma, tile: 32x32x32, warps: 1x2, stages: 2, splits: 1, repack: false, prefetch: false}
"""
GROUPED = """
op: grouped_gemm
shape: {m: 37, n: 48, k: 40, experts: 3}
epilogue: {bias: f16, activation: geglu, alpha: 0.5, residual: f16}
kernel: {family: mma, tile: 32x32x32, warps: 1x2, stages: 2, repack: false, prefetch: false}
"""


def op_of(text):
    return load_spec(yaml.safe_load(text)).op


@with_stand_in
def test_a_gated_gemm_takes_any_even_n_and_a_residual_in_place(driver):
    with CudaDevice() as device, Program(GATED) as program:
        aligned = program.check(device, op_of(GATED), GemmShape(24, 80, 40))
        assert program.check(device, op_of(GATED), in_place(GemmShape(24, 80, 40, 2, ldc=48))) is not None
        for shape in (GemmShape(24, 72, 40, ldc=40, ldr=40), GemmShape(24, 80, 40, ldr=41), GemmShape(5, 6, 7, 2)):
            assert program.check(device, op_of(GATED), shape) != aligned
        assert program.workspace_size(program.args(batch=1, m=24, n=81, k=40)) is None
        assert "n must be even" in program.message


@with_stand_in
def test_a_residual_may_be_the_output_but_may_not_otherwise_overlap_it(driver):
    with CudaDevice() as device, Program(GATED) as program:
        far = {name: index << 40 for index, name in enumerate(("a", "b", "c", "bias"), 1)}

        def status(**fields):
            return program.launch(program.args(batch=2, m=24, n=80, k=40, **far | fields), device.stream)

        for fields in ({"residual": far["c"] + 16}, {"ldr": 48, "stride_r": 2000}, {"stride_r": 0}):
            assert status(**{"residual": far["c"]} | fields) == REFUSED
            assert program.message.startswith("c and residual overlap")
        assert status(residual=far["c"], a=far["c"]) == REFUSED
        assert status(residual=far["c"]) == OK
        driver.objects[int(device.stream)].queue.clear()  # its addresses are made up


@with_stand_in
def test_a_grouped_gemm_takes_a_bias_for_each_expert(driver):
    with CudaDevice() as device, Program(GROUPED) as program:
        assert program.fields[:6] == ["a", "b", "c", "ids", "bias", "residual"]
        program.check(device, op_of(GROUPED), GroupedShape(37, 48, 40, 3, "sparse"))
        program.check(device, op_of(GROUPED), GroupedShape(9, 14, 5, 2, residual_is_out=True))
