"""Shapes and routings at which grouped GEMM kernels go wrong."""

from dataclasses import replace

from ptxgen.kernels.family import Outline
from ptxgen.ops import GemmShape
from ptxgen.ops.grouped_gemm import STORAGE_KEYS, GroupedGemm, GroupedShape
from ptxgen.verify.case import FAR, Case
from ptxgen.verify.ops import gemm


def fitted(op: GroupedGemm, shape: GroupedShape, padding: int = 0) -> GroupedShape:
    stored = gemm.fitted(op.products, GemmShape(shape.m, shape.n, shape.k, shape.experts), padding)
    return replace(shape, **{key: getattr(stored, key) for key in STORAGE_KEYS})


def awkward_cases(op: GroupedGemm, outline: Outline, far: bool) -> list[Case]:
    (m, n, k), (down, across) = outline.tile, outline.patch or (1, 1)
    shapes = {
        "ragged in m, n and k, round the ring": GroupedShape(
            down * m + 3, n + 5, (outline.cycle - 1) * k + 3, 2, "single"
        ),
        "exactly one tile to each expert": GroupedShape(2 * m, n, k, 2, "even"),
        "one element": GroupedShape(1, 1, 1, 1),
        "padding rows and an idle expert": GroupedShape(37, 33, 35, 5, "sparse"),
        "all rows padding": GroupedShape(m + 1, 9, k + 1, 3, "padding"),
        "more experts than rows, and than a band": GroupedShape(min(outline.band, 16) + 2, 7, 17, 70),
        "nothing to sum": GroupedShape(3, 7, 0, 2),
        "no experts": GroupedShape(3, 7, 5, 0),
        "an empty output": GroupedShape(0, 7, 3, 2),
    }
    cases = [Case(purpose, op, fitted(op, shape)) for purpose, shape in shapes.items()]
    cases.append(Case("padded and offset", op, fitted(op, GroupedShape(m // 2 + 1, n - 7, 2 * k + 9, 3, "skewed"), 1)))
    if outline.patch:
        many = fitted(op, GroupedShape(19, n + 3, 2 * k + 1, 3, "sparse"))
        cases.append(Case("several tiles to a block", op, many, sms=down * across))
    if far:
        cases.append(Case("offsets past 2^31 elements", op, GroupedShape(4, 5, 7, 2, "even", FAR, FAR, FAR)))
    return cases


def one_tile(op: GroupedGemm, outline: Outline, k: int, like: GroupedShape | None) -> GroupedShape:
    m, n, _ = outline.tile
    return fitted(op, GroupedShape(min(like.m, m), min(like.n, n), k, 1) if like else GroupedShape(m, n, k, 1))
