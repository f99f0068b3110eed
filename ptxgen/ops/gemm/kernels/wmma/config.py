"""The choices of the `wmma` family."""

from dataclasses import dataclass

from ptxgen.kernels.warp_grid import WarpGrid
from ptxgen.opdef.family import option
from ptxgen.ops.gemm.kernels.parts.split_k import MAX_SPLITS


@dataclass(frozen=True)
class WmmaConfig(WarpGrid):
    tile: tuple[int, int, int] = option((64, 64, 32), "A block's tile: m, n, k.", most=256)
    warps: tuple[int, int] = option((2, 2), "The block's grid of warps: rows, columns.", most=16)
    stages: int = option(2, "Buffers in the pipeline of copies.", most=8)
    splits: int = option(1, "Split-K: blocks that share the k of one tile.", most=MAX_SPLITS)
    band: int = option(8, "Tile rows that blocks walk down before moving right.", most=64)
