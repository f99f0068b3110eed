"""Shapes at which GEMM kernels go wrong, fitted to a kernel's tile and to the alignment that it assumes."""

from dataclasses import replace
from typing import Any

from ptxgen.dtypes import bf16, e4m3, e5m2, f16, f32, tf32
from ptxgen.kernels.matmul import TiledCases
from ptxgen.opdef.cases import FAR, Case
from ptxgen.opdef.traits import KernelTraits
from ptxgen.ops.gemm.op import Epilogue, Gemm, GemmShape, storage
from ptxgen.plan import ceil_div


def fitted(op: Gemm, shape: GemmShape, padding: int = 0) -> GemmShape:
    """`shape` with rows padded to the op's alignment, and `padding` aligned steps more between and before them.

    Some padding makes every pointer and stride no more aligned than the kernel may assume.
    A contiguous op has no padding, so its sizes grow instead.
    """
    if op.contiguous:
        shape = _with_aligned_rows(op, shape)
    sizes, changes = op.sizes(shape), dict[str, Any]()
    for tensor, offset in ((op.a, "a_offset"), (op.b, "b_offset"), (op.c, "out_offset")):
        rows, length, ld = (str(dim) for dim in storage(tensor))
        vector = tensor.alignment // tensor.dtype.size
        steps = ceil_div(int(sizes[length]), vector)
        changes[offset] = padding * vector
        if op.contiguous:
            continue
        stride = (steps + padding | bool(padding)) * vector
        changes[ld] = None if stride == sizes[length] else stride
        if padding and sizes[f"stride_{tensor.name}"]:
            changes[f"stride_{tensor.name}"] = int(sizes[rows]) * stride + padding * vector
    return replace(shape, **changes)


def _with_aligned_rows(op: Gemm, shape: GemmShape) -> GemmShape:
    sizes = {"m": shape.m, "n": shape.n, "k": shape.k}
    for tensor in (op.a, op.b, op.c):
        length, vector = str(storage(tensor)[1]), tensor.alignment // tensor.dtype.size
        sizes[length] = ceil_div(sizes[length], vector) * vector
    return GemmShape(sizes["m"], sizes["n"], sizes["k"], shape.batch, last_k=shape.last_k)


class GemmCases(TiledCases):
    def tile_edges(self, op: Gemm, traits: KernelTraits, far: bool) -> list[Case]:
        (m, n, k), splits = traits.tile, traits.splits
        # A 1 for alpha or a 0 for beta would hide their being ignored.
        alpha, beta = op.epilogue.alpha, op.epilogue.beta
        scaled = replace(op.epilogue, alpha=None if alpha is None else -0.75, beta=None if beta is None else 0.5)
        op = replace(op, epilogue=scaled)
        long_k = (traits.cycle * splits - 1) * k + 3
        last_k = k + 1 if op.has_last_k else None
        batched = fitted(op, GemmShape(m // 2 + 1, max(n - 8, 1), 2 * k + 9, 3, last_k=last_k), padding=1)
        shapes = {
            "ragged in m, n and k, round the pipeline": fitted(
                op, GemmShape(m + 3, n + 5, long_k) if splits <= 4 else GemmShape(m - 1, n - 3, long_k)
            ),
            "exactly one tile": fitted(op, GemmShape(m, n, k * splits if splits <= 4 else k)),
            "one element": fitted(op, GemmShape(1, 1, 1)),
            "batched and offset" if op.contiguous else "batched, padded and offset": batched,
            "two batches" if op.contiguous else "one b for every batch": fitted(
                op, GemmShape(9, n // 2 + 3, k - 1, 2, broadcast_b=True)
            ),
            "more than a band of tiles": fitted(op, GemmShape((min(traits.band, 16) + 1) * m - 7, n + 1, 17)),
            "nothing to sum": fitted(op, GemmShape(3, 7, 0)),
            "an empty output": fitted(op, GemmShape(0, 7, 3)),
        }
        if far and not op.contiguous:  # with no gaps, that takes billions of elements
            shapes["offsets past 2^31 elements"] = GemmShape(3, 5, 7, 2, lda=FAR, ldb=FAR, ldc=FAR)
        cases = [Case(purpose, op, shape) for purpose, shape in shapes.items()]
        if traits.cluster_tile:
            # Three patches each way, the last ones hanging over the edge, on two clusters.
            down, across = traits.cluster_tile
            rows, columns, sms = 2 * down * m + 5, 2 * across * n + 3, 2 * down * across
            many = GemmShape(rows, n + 3, 2 * k * splits + 1), GemmShape(5, columns, k - 3, 3, last_k=last_k and 0)
            cases += [Case("several tiles to a block", op, fitted(op, shape), sms) for shape in many]
        if beta is not None:
            unread = replace(op, epilogue=replace(scaled, beta=0.0))
            cases.append(Case("beta 0, with NaN in c", unread, fitted(op, GemmShape(17, 19, k + 1))))
        return cases

    def one_tile(self, op: Gemm, traits: KernelTraits, k: int, like: GemmShape | None) -> GemmShape:
        m, n, _ = traits.tile
        return fitted(op, GemmShape(min(like.m, m), min(like.n, n), k) if like else GemmShape(m, n, k))


CASES = GemmCases()
_LARGE = GemmShape(4096, 4096, 4096)
# gpu-check runs a kernel for each, and tunes on the last. A test holds them to every value of every key.
HARDWARE_PROBLEMS = {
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
    "gemm tuning": (Gemm(bf16, bf16, bf16), GemmShape(1024, 1024, 1024)),
}
