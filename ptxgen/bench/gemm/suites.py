"""The GEMM suites and their goals, which are for an H100."""

from collections.abc import Sequence
from typing import Any, cast

from ptxgen.bench.gemm.cublas import CUBLAS, CUBLAS_LT
from ptxgen.bench.gemm.ours import PTXGEN
from ptxgen.bench.gemm.shapes import DENSE, PREFILL, SQUARE
from ptxgen.bench.gemm.triton_peer import TRITON
from ptxgen.bench.gemm.workload import GemmWorkload
from ptxgen.bench.machine import Machine
from ptxgen.bench.suite import Goal, Suite
from ptxgen.documents import DocumentError
from ptxgen.dtypes import DType, bf16, e4m3
from ptxgen.ops import Epilogue, Gemm, GemmShape
from ptxgen.spec import Spec

_PEERS = (PTXGEN, CUBLAS, CUBLAS_LT, TRITON)


def _workload(shape: GemmShape, layout: str, dtype: DType = bf16, **epilogue: Any) -> GemmWorkload:
    return GemmWorkload(Gemm(dtype, dtype, bf16, layout, Epilogue(**epilogue)).suited_to([shape]), shape)


_DENSE = Suite(
    "dense",
    [_workload(shape, layout) for shape, layout in DENSE],
    _PEERS,
    Goal(CUBLAS.name, mean=1.10, least=0.97, tflops=800, tflops_at=_workload(GemmShape(8192, 8192, 8192), "nn")),
)
_GELU = Suite(
    "gelu",
    [_workload(shape, "nt", bias=bf16, activation="gelu") for shape in PREFILL],
    (PTXGEN, CUBLAS_LT),
    Goal(CUBLAS_LT.name, mean=1.10),
)
_FP8 = Suite(
    "fp8",
    [_workload(shape, "nt", e4m3, scales="tensor") for shape in (*SQUARE, *PREFILL)],
    (PTXGEN, CUBLAS_LT),
    Goal(CUBLAS_LT.name, mean=1.0, tflops=1400),
)
_MMA = Suite(
    "mma",
    [GemmWorkload(Gemm(bf16, bf16, bf16), GemmShape(4096, 4096, 4096), {"family": ["mma"]})],
    (PTXGEN, CUBLAS),
    Goal(CUBLAS.name, mean=0.62),
)
SUITES = {suite.name: suite for suite in (_DENSE, _GELU, _FP8, _MMA)}


def suite_of_spec(spec: Spec, machine: Machine) -> Suite:
    """A spec's shapes, with its `kernel` and `tune` sections as `tune` reads them. Raises the spec's mistakes."""
    target, op = spec.target or machine.target, spec.op
    if not isinstance(op, Gemm):
        raise DocumentError([spec.document.mistake(("op",), f"bench times gemm, and has no peers for {op.name}")])
    if not target.runs_on(machine.capability):
        raise DocumentError([spec.document.mistake(("target",), f"{machine.model.name} cannot run {target.name} code")])
    for shape in spec.shapes:
        spec.search_space(shape, target)
        if not shape.outputs:
            raise DocumentError([spec.document.mistake(("shape",), f"{shape} cannot be timed: its output is empty")])
    axes = {key: [value] for key, value in spec.kernel.items()} | dict(spec.tune)
    shapes = cast(Sequence[GemmShape], spec.shapes)
    workloads = [GemmWorkload(op.suited_to([shape]), shape, axes, spec.target) for shape in shapes]
    return Suite(f"spec-{spec.name}", workloads, _PEERS)
