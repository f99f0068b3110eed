"""Products with Q4_K weights, for a few rows."""

from pathlib import Path

from ptxgen.opdef import OpDef, lazy, register
from ptxgen.ops.q4k_gemv.op import Q4kGemv, Q4kShape

OP = register(
    OpDef(
        Q4kGemv,
        Q4kShape,
        families=lazy(".kernels:FAMILIES"),
        reference=lazy(".reference:reference"),
        inputs=lazy(".reference:random_inputs"),
        keys=lazy(".keys:KEYS"),
        cases=lazy(".cases:CASES"),
        export=lazy(".export:EXPORTER"),
        calls={"q4k_matvec": lazy(".call:q4k_matvec")},
        torch_ops=lazy(".call:TORCH_OPS"),
        bench=lazy(".bench.suites"),
        hardware_problems=lazy(".cases:HARDWARE_PROBLEMS"),
        starter=Path(__file__).with_name("starter.yaml"),
    )
)
