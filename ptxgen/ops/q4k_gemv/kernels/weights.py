"""A warp's way through the weights. It always has the loads for its next turn in flight."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ptxgen.builder import Pointer, Value, Var
from ptxgen.dtypes import u32, u64
from ptxgen.ops.q4k_gemv.kernels.blocks import Quarter
from ptxgen.ops.q4k_gemv.kernels.config import STRIP
from ptxgen.ops.q4k_gemv.kernels.product import Product
from ptxgen.ops.q4k_gemv.op import BLOCK_BYTES


class Weights:
    """The matrices have `n` rows of `blocks`. In a turn, the warps along k take neighbouring blocks of each row."""

    def __init__(self, product: Product, matrices: Sequence[Pointer], n: Value, blocks: Value) -> None:
        b, config = product.b, product.config
        self._b, self._product, self._matrices, self._n, self._blocks = b, product, matrices, n, blocks
        self._step, self._block = config.warps[1], Var(b.code, u32)
        self.tiles = (n + (config.tile[1] - 1)) // config.tile[1]
        self.quarters = [Quarter(b) for _ in matrices for _ in range(config.strips)]
        # Each points `_back` bytes into its block, so that only the header's address takes arithmetic.
        self._places, self._back = [Var(b.code, u64) for _ in self.quarters], (product.t * 16).to(u64)

    def prefetch(self, tile: Value, turns: int) -> None:
        """The tile's first turns. Each of a row's four lanes names a fourth of the block."""
        spread = self._product.t * (BLOCK_BYTES // 4 - 16)
        places = [self._pointer(place) + spread for place in self._first_places(tile)]
        for ahead in range(0, turns * self._step, self._step):
            with self._b.if_((tile < self.tiles) & (self._product.across + ahead < self._blocks)):
                for place in places:
                    (place + ahead * BLOCK_BYTES).prefetch()

    def start(self, tile: Value) -> None:
        """Load the tile's first turn."""
        self._block.set(self._product.across)
        for place, first in zip(self._places, self._first_places(tile), strict=True):
            place.set(first)
        with self._b.if_(self._block < self._blocks):  # under a predicate, each load would get a branch of its own
            self._load()

    @contextmanager
    def turns(self, start: Value, count: Value) -> Iterator[Pointer]:
        """A loop over this warp's share of the `count` blocks cached from `start`. It gives each one's place there.

        A turn ends with the next turn's loads. At its start, ptxas would put half of them off until they are due.
        """
        b, block, record, stop = self._b, self._block, self._product.record, start + count
        first = self._product.first_read()
        cached = b.var(u32, b.mad(block - start, record, first.base))
        with b.while_(lambda: block < stop, "blocks"):
            any_left = block + self._step < self._blocks
            yield replace(first, base=cached)
            self._load(any_left, self._step)
            block.set(block + self._step)
            cached.set(cached + self._step * record)

    def _first_places(self, tile: Value) -> list[Value]:
        """Rows past the end repeat the last."""
        b, product, config = self._b, self._product, self._product.config
        first = b.mad(tile, config.tile[1], b.mad(product.down, config.strips * STRIP, product.row))
        rows = [(first + strip * STRIP).min(self._n - 1) for strip in range(config.strips)]
        starts = [b.mad_wide(product.across, BLOCK_BYTES, matrix.base) for matrix in self._matrices]
        pitch = self._blocks * BLOCK_BYTES
        return [b.mad_wide(row, pitch, start) + self._back for start in starts for row in rows]

    def _load(self, when: Value | None = None, ahead: int = 0) -> None:
        for quarter, place in zip(self.quarters, self._places, strict=True):
            if ahead:
                place.set(place + ahead * BLOCK_BYTES)
            quarter.load(self._pointer(place - self._back), self._pointer(place), when)

    def _pointer(self, address: Value) -> Pointer:
        return replace(self._matrices[0], base=address)
