"""How a consumer's results are cut into panels, and the shared memory that they pass through."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from ptxgen.builder import warpgroup
from ptxgen.dtypes import DType, f32
from ptxgen.ops.gemm.kernels.wgmma.config import WgmmaConfig, promotes
from ptxgen.ops.gemm.op import Gemm
from ptxgen.plan.tensor import WIDEST_ACCESS

_PANEL_BYTES = 128
_MOST_DIRECT_SUMS = 16  # of one thread; more are worth staging
# More leave no room for the last tile's results. Fewer are for problems with one tile to a block.
_POSTPONED_SUMS = range(96, 129)


class Panel(NamedTuple):
    """64 rows of a consumer's share of the tile."""

    top: int
    left: int
    width: int


@dataclass(frozen=True)
class Staging:
    """One consumer's slots for panels of the output."""

    dtype: DType
    panels: tuple[Panel, ...]
    slots: int
    slot_size: int
    by_tma: bool
    postponed: bool  # the results wait in registers, and leave under the next tile's MMAs

    @property
    def size(self) -> int:
        return self.slots * self.slot_size


def staging_of(op: Gemm, config: WgmmaConfig, room: int) -> Staging | None:
    """As many slots as there are panels, or as fit in `room`."""
    columns = config.sides[1] // config.owners // op.halves
    sums = config.blocks * columns // 2
    if config.swap or config.has_partials or sums <= _MOST_DIRECT_SUMS:
        return None
    reads_rows = op.epilogue.reads_rows
    dtype = f32 if reads_rows else op.out_dtype
    panels = _panels(config.blocks, columns, _PANEL_BYTES // dtype.size)
    slot_size = warpgroup.MMA_M * panels[0].width * dtype.size
    slots = max(1, min(len(panels), room // slot_size))
    by_tma = op.alignment.c == WIDEST_ACCESS and not (reads_rows or op.gathers_rows)
    cooperative = config.consumers_per_tile == 2 and not config.cluster_sum and not promotes(op)
    postponed = cooperative and dtype.size == 2 and sums in _POSTPONED_SUMS
    return Staging(dtype, panels, slots if by_tma else min(slots, 2), slot_size, by_tma, postponed)


@lru_cache(maxsize=256)
def _panels(blocks: int, columns: int, widest: int) -> tuple[Panel, ...]:
    """Each width is a power of two, for which TMA has a swizzle."""
    panels: list[Panel] = []
    left = 0
    while left < columns:
        width = min(widest, 1 << (columns - left).bit_length() - 1)
        panels += [Panel(block * warpgroup.MMA_M, left, width) for block in range(blocks)]
        left += width
    return tuple(panels)
