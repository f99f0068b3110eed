"""How a consumer's results are cut into subtiles, and the shared memory that they pass through."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from ptxgen.builder import warpgroup
from ptxgen.dtypes import DType, f32
from ptxgen.ops.gemm.kernels.wgmma.config import WgmmaConfig, promotes
from ptxgen.ops.gemm.op import Gemm
from ptxgen.plan.tensor import WIDEST_ACCESS

_SUBTILE_BYTES = 128
_MOST_DIRECT_RESULTS = 16  # of one thread; more are worth staging
# More leave no room for the last tile's results. Fewer are for problems with one tile to a block.
_DEFERRED_ACCUMULATORS = range(96, 129)


class Subtile(NamedTuple):
    """64 rows of a consumer's share of the tile."""

    top: int
    left: int
    width: int


@dataclass(frozen=True)
class Staging:
    """One consumer's slots for subtiles of the output."""

    dtype: DType
    subtiles: tuple[Subtile, ...]
    slots: int
    slot_size: int
    by_tma: bool
    deferred: bool  # the results wait in registers, and leave under the next tile's MMAs

    @property
    def size(self) -> int:
        return self.slots * self.slot_size


def staging_of(op: Gemm, config: WgmmaConfig, room: int) -> Staging | None:
    """As many slots as there are subtiles, or as fit in `room`."""
    columns = config.sides[1] // config.owners // op.halves
    results = config.blocks * columns // 2
    if config.swap or config.has_partials or results <= _MOST_DIRECT_RESULTS:
        return None
    reads_rows = op.epilogue.reads_rows
    dtype = f32 if reads_rows else op.out_dtype
    subtiles = _subtiles(config.blocks, columns, _SUBTILE_BYTES // dtype.size)
    slot_size = warpgroup.MMA_M * subtiles[0].width * dtype.size
    slots = max(1, min(len(subtiles), room // slot_size))
    by_tma = op.alignment.c == WIDEST_ACCESS and not (reads_rows or op.gathers_rows)
    cooperative = config.consumers_per_tile == 2 and not config.cluster_sum and not promotes(op)
    deferred = cooperative and dtype.size == 2 and results * op.halves in _DEFERRED_ACCUMULATORS
    return Staging(dtype, subtiles, slots if by_tma else min(slots, 2), slot_size, by_tma, deferred)


@lru_cache(maxsize=256)
def _subtiles(blocks: int, columns: int, widest: int) -> tuple[Subtile, ...]:
    """Each width is a power of two, for which TMA has a swizzle."""
    subtiles: list[Subtile] = []
    left = 0
    while left < columns:
        width = min(widest, 1 << (columns - left).bit_length() - 1)
        subtiles += [Subtile(block * warpgroup.MMA_M, left, width) for block in range(blocks)]
        left += width
    return tuple(subtiles)
