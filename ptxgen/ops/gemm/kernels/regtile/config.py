"""The choices of the `regtile` family."""

from dataclasses import dataclass

from ptxgen.kernels.warp_grid import WarpGrid
from ptxgen.opdef.family import option
from ptxgen.ops.gemm.kernels.parts.split_k import MAX_SPLITS

LANES = 8, 4  # a warp's grid of threads: rows, columns
VECTOR = 4  # elements in a load from shared memory
UNITS = LANES[0] * VECTOR, LANES[1] * VECTOR


@dataclass(frozen=True)
class RegtileConfig(WarpGrid):
    tile: tuple[int, int, int] = option((128, 128, 16), "A block's tile: m, n, k.", most=512)
    warps: tuple[int, int] = option((2, 4), "The block's grid of warps: rows, columns.", most=32)
    stages: int = option(2, "Buffers in the pipeline of copies.", most=8)
    splits: int = option(1, "Split-K: blocks that share the k of one tile.", most=MAX_SPLITS)
    band: int = option(8, "Tile rows that blocks walk down before moving right.", most=64)

    @property
    def thread_tile(self) -> tuple[int, int]:
        return self.warp_tile[0] // LANES[0], self.warp_tile[1] // LANES[1]
