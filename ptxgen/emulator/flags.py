"""Ordering through memory: what a release has left at an address, for whoever acquires it there."""

import numpy as np

from ptxgen.emulator.lanes import grouped
from ptxgen.emulator.ordering import Knowledge, Ordering, merged
from ptxgen.emulator.spaces import WINDOWS, lies_in
from ptxgen.plan.arrays import Array

_MOST_FLAGS = 4


class Flags:
    """One launch's. A block that touches many addresses at once is updating data: for speed, those count as one range.

    Any atomic or volatile read acquires, as it does in practice. A write releases if it says so or follows a fence.
    """

    def __init__(self) -> None:
        # Keyed by the cluster (-1 for global memory) and the first and last address.
        self._words: dict[tuple[int, int, int], Knowledge] = {}
        self._ranges: dict[tuple[int, int, int], Knowledge] = {}

    def exchange(
        self, order: Ordering, lanes: Array, space: str, addresses: Array, reads: bool, writes: bool, releases: bool
    ) -> None:
        """For `lanes`, after their access. Blocks take their turns in order, as their atomics do."""
        writes = writes and (releases or order.has_fenced(lanes))
        if not (writes or (reads and (self._words or self._ranges))):
            return
        generic = addresses.astype(np.int64) + WINDOWS.get(space, 0)
        for _, own in grouped(lanes, order.geometry.block_of[lanes]):
            scope = int(order.geometry.cluster_of[own[0]]) if lies_in("shared", generic[own]).any() else -1
            flags = [together for _, together in grouped(own, generic[own])]
            for together in flags if len(flags) <= _MOST_FLAGS else [own]:
                key = scope, int(generic[together].min()), int(generic[together].max())
                if writes:
                    table = self._words if key[1] == key[2] else self._ranges
                    table[key] = merged(table.get(key, {}), order.release(together, as_of_fence=not releases))
                if reads:
                    order.acquire(together, self._left_at(*key))

    def _left_at(self, scope: int, low: int, high: int) -> Knowledge:
        others = self._ranges if low == high else self._ranges | self._words
        touching = (
            left for (where, first, last), left in others.items() if where == scope and first <= high and low <= last
        )
        return merged(self._words.get((scope, low, high), {}), *touching)
