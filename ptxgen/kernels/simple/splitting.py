"""The plan of a GEMM that may split k."""

from collections.abc import Callable

from ptxgen.kernels.parts.scheduler import Raster, SplitK
from ptxgen.kernels.parts.split_k import partial_sums, reduce_splits
from ptxgen.ops import Gemm
from ptxgen.plan import Launch, Plan, Tensor
from ptxgen.ptx.targets import Target

Kernel = Callable[[Raster, Tensor, Gemm | None], Launch]  # given its tiles, its output, and the op to fuse


def split_or_whole(op: Gemm, tile: tuple[int, int, int], band: int, splits: int, target: Target, gemm: Kernel) -> Plan:
    if splits == 1:
        return Plan(gemm(Raster(op, tile, band), op.matrices[2], op), requirements=op.requirements)
    parts = gemm(SplitK(op, tile, band, splits), partial_sums(splits), None)
    return Plan(parts, reduce_splits(op, splits, target), requirements=op.requirements)
