"""Ordering through memory: what a release has left at an address, for whoever acquires it there."""

from typing import TYPE_CHECKING

import numpy as np

from ptxgen.emulator.lanes import grouped
from ptxgen.emulator.ordering import Knowledge, merged
from ptxgen.emulator.spaces import WINDOWS, lies_in
from ptxgen.plan.arrays import Array

if TYPE_CHECKING:
    from ptxgen.emulator.wave import Wave

_MOST_FLAGS = 4


class Flags:
    """One launch's. A block that touches many addresses at once is updating data, not flags: those are not told apart.

    Any atomic or volatile read acquires, as it does in practice. A write releases if it says so or follows a fence.
    """

    def __init__(self) -> None:
        self._at: dict[tuple[int, int], Knowledge] = {}
        self._anywhere: Knowledge = {}
        self._in_bulk: Knowledge = {}

    def exchange(self, wave: "Wave", space: str, addresses: Array, reads: bool, writes: bool, releases: bool) -> None:
        """For the active lanes, after their access. Blocks take their turns in order, as their atomics do."""
        order, lanes = wave.order, wave.active.ids
        writes = writes and (releases or order.has_fenced(lanes))
        if not (writes or (reads and self._anywhere)):
            return
        generic = addresses.astype(np.int64) + WINDOWS.get(space, 0)
        for _, own in grouped(lanes, wave.geometry.block_of[lanes]):
            cluster, in_shared = int(wave.geometry.cluster_of[own[0]]), lies_in("shared", generic[own]).any()
            flags = list(grouped(own, generic[own]))
            for address, together in flags if len(flags) <= _MOST_FLAGS else [(None, own)]:
                key = None if address is None else (cluster if in_shared else -1, address)
                left = order.release(together, as_of_fence=not releases) if writes else {}
                self._anywhere = merged(self._anywhere, left)
                if key is None:
                    self._in_bulk = merged(self._in_bulk, left)
                else:
                    self._at[key] = merged(self._at.get(key, {}), left)
                if reads:
                    order.acquire(together, self._anywhere if key is None else merged(self._at[key], self._in_bulk))
