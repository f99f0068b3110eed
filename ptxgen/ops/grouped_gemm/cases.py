"""Shapes and routings at which grouped GEMM kernels go wrong."""

from dataclasses import replace

from ptxgen.dtypes import bf16, f16, f32
from ptxgen.kernels.epilogue.section import Epilogue
from ptxgen.kernels.matmul import TiledCases
from ptxgen.opdef.cases import FAR, Case
from ptxgen.opdef.traits import KernelTraits
from ptxgen.ops.gemm import cases as gemm
from ptxgen.ops.gemm.op import GemmShape
from ptxgen.ops.grouped_gemm.op import STORAGE_KEYS, GroupedGemm, GroupedShape


def fitted(op: GroupedGemm, shape: GroupedShape, padding: int = 0) -> GroupedShape:
    stored = gemm.fitted(op.products, GemmShape(shape.m, shape.n, shape.k, shape.experts), padding)
    return replace(shape, **{key: getattr(stored, key) for key in ("n", *STORAGE_KEYS)})


class GroupedCases(TiledCases):
    def tile_edges(self, op: GroupedGemm, traits: KernelTraits, far: bool) -> list[Case]:
        (m, n, k), (down, across) = traits.tile, traits.cluster_tile or (1, 1)
        op = replace(op, epilogue=op.epilogue.for_edge_cases())
        shapes = {
            "ragged in m, n and k, round the pipeline": GroupedShape(
                down * m + 3, n + 5, (traits.cycle - 1) * k + 3, 2, "single"
            ),
            "exactly one tile to each expert": GroupedShape(2 * m, n, k, 2, "even"),
            "one element": GroupedShape(1, 1, 1, 1),
            "padding rows and an idle expert": GroupedShape(37, 33, 35, 5, "sparse"),
            "all rows padding": GroupedShape(m + 1, 9, k + 1, 3, "padding"),
            "more experts than rows, and than a band": GroupedShape(min(traits.band, 16) + 2, 7, 17, 70),
            "nothing to sum": GroupedShape(3, 7, 0, 2),
            "no experts": GroupedShape(3, 7, 5, 0),
            "an empty output": GroupedShape(0, 7, 3, 2),
        }
        cases = [Case(purpose, op, fitted(op, shape)) for purpose, shape in shapes.items()]
        cases.append(
            Case("padded and offset", op, fitted(op, GroupedShape(m // 2 + 1, n - 7, 2 * k + 9, 3, "skewed"), 1))
        )
        if traits.cluster_tile:
            many = fitted(op, GroupedShape(19, n + 3, 2 * k + 1, 3, "sparse"))
            cases.append(Case("several tiles to a block", op, many, sms=down * across))
        if far:
            apart = GroupedShape(
                4, 5 * op.epilogue.halves, 7, 2, "even", FAR, FAR, FAR, ldr=FAR if op.epilogue.residual else None
            )
            cases.append(Case("offsets past 2^31 elements", op, apart))
        mixed = fitted(op, GroupedShape(37, n + 5, k + 1, 5, "sparse"), padding=1)
        if op.epilogue.residual == op.out_dtype:
            in_place = replace(mixed, ldr=mixed.ldc, residual_offset=mixed.out_offset, residual_is_out=True)
            cases.append(Case("the residual is the output", op, in_place))
        if op.epilogue.beta is not None:
            cases.append(Case("beta 0, with NaN in c", replace(op, epilogue=replace(op.epilogue, beta=0.0)), mixed))
        return cases

    def one_tile(self, op: GroupedGemm, traits: KernelTraits, k: int, like: GroupedShape | None) -> GroupedShape:
        m, n, _ = traits.tile
        return fitted(op, GroupedShape(min(like.m, m), min(like.n, n), k, 1) if like else GroupedShape(m, n, k, 1))


CASES = GroupedCases()
_SMALL = GroupedShape(512, 1024, 1024, 8)
# gpu-check runs a kernel for each, and tunes on the last. A test holds them to every value of every key.
HARDWARE_PROBLEMS = {
    "grouped": (GroupedGemm(bf16, bf16, bf16), GroupedShape(8192, 14336, 4096, 8)),
    "grouped decode": (GroupedGemm(), GroupedShape(64, 4096, 14336, 8)),
    "grouped unaligned": (GroupedGemm(f16, f16, f32), GroupedShape(1024, 1023, 1021, 8)),
    "grouped f32": (GroupedGemm(f32, f32, f32), GroupedShape(1024, 1024, 1024, 8)),
    "grouped swiglu": (
        GroupedGemm(bf16, bf16, bf16, epilogue=Epilogue(bf16, "swiglu")),
        GroupedShape(4096, 4096, 4096, 8),
    ),
    "grouped geglu": (GroupedGemm(epilogue=Epilogue(f16, "geglu", residual=f16)), _SMALL),
    "grouped gelu": (GroupedGemm(epilogue=Epilogue(f32, "gelu", alpha=0.5, beta=2.0)), _SMALL),
    "grouped gelu_erf": (
        GroupedGemm(bf16, bf16, bf16, epilogue=Epilogue(activation="gelu_erf", residual=bf16)),
        _SMALL,
    ),
    "grouped relu": (GroupedGemm(epilogue=Epilogue(activation="relu", residual=f32)), _SMALL),
    "grouped relu2": (GroupedGemm(epilogue=Epilogue(activation="relu2")), _SMALL),
    "grouped silu": (GroupedGemm(epilogue=Epilogue(activation="silu")), _SMALL),
    "grouped_gemm tuning": (GroupedGemm(bf16, bf16, bf16), GroupedShape(1024, 512, 512, 8)),
}
