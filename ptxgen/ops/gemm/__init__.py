"""Dense and batched GEMM, with a fused epilogue."""

from pathlib import Path

from ptxgen.opdef import OpDef, lazy, register
from ptxgen.ops.gemm.op import Gemm, GemmShape

OP = register(
    OpDef(
        Gemm,
        GemmShape,
        families=lazy(".kernels.families:FAMILIES"),
        reference=lazy(".reference:reference"),
        inputs=lazy(".reference:random_inputs"),
        keys=lazy(".keys:KEYS"),
        cases=lazy(".cases:CASES"),
        export=lazy(".export:EXPORTER"),
        calls={"matmul": lazy(".call:matmul")},
        torch_ops=lazy(".torch_ops:TORCH_OPS"),
        bench=lazy(".bench.suites"),
        hardware_problems=lazy(".cases:HARDWARE_PROBLEMS"),
        starter=Path(__file__).with_name("starter.yaml"),
    )
)
