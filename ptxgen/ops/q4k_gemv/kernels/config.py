"""The choices of the Q4_K families."""

from dataclasses import dataclass

from ptxgen.builder import warp
from ptxgen.opdef.family import option
from ptxgen.ops.q4k_gemv.op import BLOCK

STRIP = 8  # rows that a warp loads together, four lanes to each


@dataclass(frozen=True)
class Q4kConfig:
    tile: tuple[int, int, int] = option(
        (1, 32, 4096), "Rows of x, rows of the weights, and the piece of k that a block caches.", most=65536
    )
    warps: tuple[int, int] = option((1, 8), "The block's warps: along n, along k.", most=32)

    @property
    def warp_count(self) -> int:
        return self.warps[0] * self.warps[1]

    @property
    def threads(self) -> int:
        return self.warp_count * warp.SIZE

    @property
    def columns(self) -> int:
        """Of the product: one for each row of x."""
        return self.tile[0]

    @property
    def strips(self) -> int:
        """Of one matrix, for one warp."""
        return self.tile[1] // (STRIP * self.warps[0])

    @property
    def piece(self) -> int:
        """In Q4_K blocks."""
        return self.tile[2] // BLOCK
