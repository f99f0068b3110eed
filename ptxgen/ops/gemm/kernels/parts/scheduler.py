"""Which part of the problem a block works on."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Protocol

from ptxgen.builder import Builder, Value
from ptxgen.dtypes import s32, u32
from ptxgen.kernels.tiles.gather import GatherIndices
from ptxgen.ops.gemm.op import BATCH, LAST_K, Gemm, K, M, N
from ptxgen.plan import Dim, ceil_div, maximum
from ptxgen.ptx.targets import MAX_GRID


@dataclass(frozen=True, eq=False)
class Tile:
    batch: Value
    row: Value
    column: Value
    k_start: Value | int
    k_length: Value  # an s32; zero or less when there is nothing to sum
    split: Value | None = None
    gather: GatherIndices | None = None  # if `row` is a place in a list of rows


class Scheduler(Protocol):
    """Gives each block one tile."""

    @property
    def grid(self) -> Dim | Sequence[Dim]: ...

    def tiles(self, b: Builder) -> AbstractContextManager[Tile]: ...


def batch_grid(batches: Dim) -> tuple[Dim, Dim]:
    """Batches run along y, and those that y cannot hold in layers along z."""
    layers = ceil_div(batches, MAX_GRID[1])
    return ceil_div(batches, maximum(layers, 1)), layers


def batch_index(b: Builder, batches: Dim, layer: Value) -> Value:
    """The block's batch in a `batch_grid`. Spare blocks of the last layer exit here."""
    batch = b.mad(layer, b.grid.y, b.block.y)
    b.exit(when=batch >= b.size(batches, "batches"))
    return batch


def batch_k(b: Builder, op: Gemm, batch: Value) -> Value:
    k = b.size(K)
    return (b.select(batch + 1 == b.size(BATCH), b.size(LAST_K), k) if op.has_last_k else k).to(s32)


def split_of(b: Builder, whole: Tile, split: Value, splits: int, depth: int) -> Tile:
    """One of `splits` equal shares of a tile's k steps, each `depth` deep."""
    share = b.size(ceil_div(K, depth * splits) * depth, "k_per_split", u32)
    start = split * share
    length = (whole.k_length - start.to(s32)).min(share.to(s32)).max(0)
    return Tile(whole.batch, whole.row, whole.column, start, length, split)


@dataclass(frozen=True)
class Raster:
    """A block to each tile. Tiles go down bands of `band` tile rows, so that blocks running together share L2."""

    op: Gemm
    tile: tuple[int, int, int]
    band: int

    @property
    def grid(self) -> tuple[Dim, Dim, Dim]:
        return ceil_div(M, self.tile[0]) * ceil_div(N, self.tile[1]), *batch_grid(BATCH)

    @contextmanager
    def tiles(self, b: Builder) -> Iterator[Tile]:
        b.comment("Find this block's tile")
        yield self.locate(b, b.block.z)

    def locate(self, b: Builder, layer: Value) -> Tile:
        batch = batch_index(b, BATCH, layer)
        down, across = ((b.size(size) + (side - 1)) // side for size, side in zip((M, N), self.tile, strict=False))
        # Dividing twice, where one product would do, keeps everything within 32 bits.
        top = b.block.x // across // self.band * self.band
        within, height = b.block.x - top * across, (down - top).min(self.band)
        column = within // height
        row = top + within - column * height
        return Tile(batch, row * self.tile[0], column * self.tile[1], 0, batch_k(b, self.op, batch))


@dataclass(frozen=True)
class SplitK(Raster):
    """`splits` blocks to each tile, each with an equal share of the k steps."""

    splits: int

    @property
    def grid(self) -> tuple[Dim, Dim, Dim]:
        x, y, z = super().grid
        return x, y, z * self.splits

    def locate(self, b: Builder, layer: Value) -> Tile:
        return split_of(b, super().locate(b, layer // self.splits), layer % self.splits, self.splits, self.tile[2])
