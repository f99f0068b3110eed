"""A scheduler whose blocks stay on their SMs and take one piece of work after another."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import overload

from ptxgen.builder import Builder, Value
from ptxgen.kernels.divisor import Divisor
from ptxgen.ops.gemm.kernels.parts.scheduler import Tile, batch_k, split_of
from ptxgen.ops.gemm.op import BATCH, Gemm, M, N
from ptxgen.plan import Dim, Requirement, ceil_div, maximum, minimum
from ptxgen.plan.expr import SMS

_MOST_PIECES = 2**30  # so that an index two strides past the end still fits 32 bits
# GPCs differ in size, and from one chip to the next: of an H100's 132 SMs, clusters of 8 reach 120.
_GPC, _REACHED, _ALL = 16, 120, 132


@overload
def clusters_at_once(sms: int, blocks: int) -> int: ...
@overload
def clusters_at_once(sms: Dim, blocks: int) -> Dim: ...
def clusters_at_once(sms: Dim, blocks: int) -> Dim:
    """A cluster lies within one GPC. One that does not fit would do its whole share after the others."""
    if blocks <= 2:
        return sms // blocks
    reached = ceil_div(sms * _REACHED, _ALL)
    return reached // _GPC * (_GPC // blocks) + reached % _GPC // blocks


@dataclass(frozen=True)
class Persistent:
    """A piece of work is one split of a cluster_tile of tiles, `cluster` down and across, with a block to each tile.

    Pieces are numbered by batch, by band of `band` tile rows, by column, by row and by split. A cluster's tile
    may hang over     the edge: its spare blocks keep in step with their multicast_ctas, and store nothing.
    """

    op: Gemm
    tile: tuple[int, int, int]
    band: int
    cluster: tuple[int, int] = (1, 1)
    splits: int = 1
    one_each: bool = False  # a block to every piece, however few SMs there are

    @property
    def _blocks(self) -> int:
        return self.cluster[0] * self.cluster[1]

    @property
    def _patches(self) -> tuple[Dim, Dim]:
        return ceil_div(M, self.tile[0] * self.cluster[0]), ceil_div(N, self.tile[1] * self.cluster[1])

    @property
    def _batches(self) -> Dim:
        return BATCH

    @property
    def _pieces(self) -> Dim:
        down, across = self._patches
        # Limited at each product, so that none passes 64 bits before the requirement is checked.
        return minimum(minimum(down * across, 2 * _MOST_PIECES) * self._batches, 2 * _MOST_PIECES) * self.splits

    @property
    def _stride(self) -> Dim:
        return minimum(self._pieces, maximum(clusters_at_once(SMS, self._blocks), 1))

    @property
    def grid(self) -> Dim:
        return self._pieces if self.one_each else self._stride * self._blocks

    def first(self, b: Builder) -> Value:
        b.require(
            Requirement.at_most(self._pieces, _MOST_PIECES, f"the output can have {_MOST_PIECES:,} tiles at most")
        )
        return b.block.x // self._blocks

    def stride(self, b: Builder) -> Value:
        return b.size(self._stride, "pieces_at_once")

    def count(self, b: Builder) -> Value:
        return b.size(self._pieces, "pieces")

    @contextmanager
    def pieces(self, b: Builder, first: Value, every: int = 1) -> Iterator[Value]:
        """A loop over the pieces of this block from `first` on, or over one in `every` of them."""
        if self.one_each:
            yield first
            return
        with b.range(first, self.count(b), self.stride(b) * every, name="tiles") as piece:
            yield piece

    def place(self, b: Builder) -> tuple[Value, Value]:
        """This block's row and column in its cluster_tile."""
        return b.block.x % self.cluster[0], b.block.x // self.cluster[0] % self.cluster[1]

    def locate(self, b: Builder, piece: Value) -> Tile:
        (down, across), band = self._patches, ceil_div(self.band, self.cluster[0])
        batch, within = Divisor.of(b, down * across, "patches").divide(piece // self.splits)
        height, last_height = minimum(down, band), down % band
        whole_bands, within = Divisor.of(b, height * across, "band_patches").divide(within)
        top = whole_bands * band
        is_last = top + b.size(height, "band_height") > b.size(down, "patch_rows")
        heights = Divisor.of(b, height, "band_height").unless(is_last, Divisor.of(b, last_height, "last_band_height"))
        column, row = heights.divide(within)
        tile = Tile(batch, *self._corner(b, top + row, column), 0, batch_k(b, self.op, batch))
        return tile if self.splits == 1 else split_of(b, tile, piece % self.splits, self.splits, self.tile[2])

    def _corner(self, b: Builder, row: Value, column: Value) -> tuple[Value, Value]:
        """Of this block's tile in the cluster_tile at that row and column."""
        down, across = (
            (cluster_tile * blocks + place if blocks > 1 else cluster_tile) * side
            for cluster_tile, blocks, place, side in zip(
                (row, column), self.cluster, self.place(b), self.tile, strict=False
            )
        )
        return down, across
