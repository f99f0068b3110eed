"""The threads of a wave, and sets of them.

A wave is as many whole blocks as run together. Its lanes are their threads in order, each block padded to whole warps.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ptxgen.plan.arrays import Array
from ptxgen.plan.plan import Triple

WARP = 32


@dataclass(frozen=True)
class Geometry:
    grid: Triple
    block: Triple
    first_block: int
    blocks: int

    @cached_property
    def threads(self) -> int:
        """To a block."""
        return math.prod(self.block)

    @cached_property
    def padded(self) -> int:
        return -(-self.threads // WARP) * WARP

    @cached_property
    def size(self) -> int:
        return self.blocks * self.padded

    @cached_property
    def lane_ids(self) -> Array:
        return np.arange(self.size)

    @cached_property
    def block_of(self) -> Array:
        """Each lane's block, counted from the wave's first."""
        return self.lane_ids // self.padded

    @cached_property
    def thread_of(self) -> Array:
        return self.lane_ids % self.padded

    def name(self, block: int, thread: int) -> str:
        """Of a thread in any block of the grid."""
        return f"block {_coordinates(block, self.grid)} thread {_coordinates(thread, self.block)}"

    def name_lane(self, lane: int) -> str:
        return self.name(self.first_block + lane // self.padded, lane % self.padded)


def _coordinates(index: int, shape: Triple) -> str:
    x, y, z = index % shape[0], index // shape[0] % shape[1], index // (shape[0] * shape[1])
    return str(x) if shape[1:] == (1, 1) else f"({x}, {y}, {z})"


class Lanes:
    """An unchanging set of lanes."""

    def __init__(self, mask: Array) -> None:
        self.mask = mask
        self.count = int(np.count_nonzero(mask))
        self.all = self.count == len(mask)

    @cached_property
    def ids(self) -> Array:
        return np.flatnonzero(self.mask)

    def pick(self, values: Array) -> Array:
        return values if self.all else values[self.ids]

    def where(self, condition: Array) -> "Lanes":
        """Those for which `condition` holds; this very object if that is all of them."""
        subset = Lanes(self.mask & condition)
        return self if subset.count == self.count else subset

    def without(self, other: "Lanes") -> "Lanes":
        return Lanes(self.mask & ~other.mask)

    def __or__(self, other: "Lanes") -> "Lanes":
        return Lanes(self.mask | other.mask)
