"""Mixture-of-experts GEMM: each row goes through its own expert."""

from pathlib import Path

from ptxgen.opdef import OpDef, lazy, register
from ptxgen.ops.grouped_gemm.op import GroupedGemm, GroupedShape

OP = register(
    OpDef(
        GroupedGemm,
        GroupedShape,
        families=lazy(".kernels:FAMILIES"),
        reference=lazy(".reference:reference"),
        inputs=lazy(".reference:random_inputs"),
        keys=lazy(".keys:KEYS"),
        cases=lazy(".cases:CASES"),
        export=lazy(".export:EXPORTER"),
        calls={"grouped_matmul": lazy(".call:grouped_matmul")},
        torch_ops=lazy(".call:TORCH_OPS"),
        bench=lazy(".bench.suites"),
        hardware_problems=lazy(".cases:HARDWARE_PROBLEMS"),
        starter=Path(__file__).with_name("starter.yaml"),
    )
)
