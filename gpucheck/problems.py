"""The problems whose kernels are checked. A test holds them to every value of every key of a spec."""

from ptxgen.dtypes import bf16, e4m3, e5m2, f16, f32, tf32
from ptxgen.ops import Epilogue, Gemm, GemmShape, Op, Shape
from ptxgen.ops.grouped_gemm import GroupedGemm, GroupedShape
from ptxgen.ops.q4k_gemv import Q4kGemv, Q4kShape

_LARGE = GemmShape(4096, 4096, 4096)
# A shape only guides the choice of a kernel, which is then run on the awkward shapes.
PROBLEMS: dict[str, tuple[Op, Shape]] = {
    "large": (Gemm(bf16, bf16, bf16, "nt"), _LARGE),
    "skinny": (Gemm(bf16, bf16, bf16, "nt"), GemmShape(16, 4096, 14336)),
    "fp8": (Gemm(e4m3, e4m3, bf16, "nt", Epilogue(scales="tensor")), _LARGE),
    "small": (Gemm(bf16, bf16, bf16, "nn"), GemmShape(512, 512, 512)),
    "gelu": (Gemm(bf16, bf16, bf16, "nt", Epilogue(bf16, "gelu")), _LARGE),
    "unaligned": (Gemm(bf16, bf16, bf16, "nn"), GemmShape(4097, 4095, 4099)),
    "fused": (Gemm(f16, f16, f32, "tn", Epilogue(f32, "silu", alpha=0.5, beta=2.0)), _LARGE),
    "batched": (Gemm(f16, f16, f16, "tt", Epilogue(f16, "relu")), GemmShape(256, 256, 256, 128, last_k=96)),
    "fp8 rows": (Gemm(e5m2, e5m2, f16, "nt", Epilogue(scales="row")), GemmShape(64, 4096, 4096)),
    "tf32": (Gemm(tf32, tf32, f32, "nt"), _LARGE),
    "f32": (Gemm(f32, f32, f32), _LARGE),
    "grouped": (GroupedGemm(bf16, bf16, bf16), GroupedShape(8192, 14336, 4096, 8)),
    "grouped decode": (GroupedGemm(), GroupedShape(64, 4096, 14336, 8)),
    "grouped unaligned": (GroupedGemm(f16, f16, f32), GroupedShape(1024, 1023, 1021, 8)),
    "grouped f32": (GroupedGemm(f32, f32, f32), GroupedShape(1024, 1024, 1024, 8)),
    "q4k": (Q4kGemv(f16, f16), Q4kShape(1, 14336, 4096)),
    "q4k swiglu": (Q4kGemv(f16, f16, "swiglu"), Q4kShape(8, 14336, 4096)),
    "q4k f32": (Q4kGemv(gate_up="separate"), Q4kShape(1, 4096, 14336)),
}
