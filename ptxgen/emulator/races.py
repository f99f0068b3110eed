"""Race detection for one stretch of memory.

Each cell keeps the stamp of its last write. Cells start at 16 bytes and are split when a narrower write comes.
Reads go into a log, which is searched only when a write meets a cell that may have an unordered reader.
"""

from dataclasses import dataclass, replace

import numpy as np

from ptxgen.emulator.ordering import IN_FLIGHT, TIME_SHIFT, Ordering, agent_of
from ptxgen.plan.arrays import Array

_WIDEST_CELL = 16
_LOG_LIMIT = 1 << 21  # entries, before the log is first compacted


@dataclass(eq=False, slots=True)
class Access:
    """What one instruction touches: `width` aligned bytes at each offset."""

    lanes: Array
    offsets: Array
    width: int
    stamps: Array

    def subset(self, chosen: Array) -> "Access":
        return Access(self.lanes[chosen], self.offsets[chosen], self.width, self.stamps[chosen])


@dataclass(frozen=True)
class Race:
    offset: int
    earlier: int  # stamps
    later: int


class RaceDetector:
    """With `one_block`, a single block can reach each byte, so that block's barriers settle all earlier accesses."""

    def __init__(self, size: int, one_block: bool) -> None:
        self._one_block = one_block
        self._cell = _WIDEST_CELL
        self._writes = np.zeros(size // _WIDEST_CELL, np.int64)
        self._latest_read = np.zeros(size // _WIDEST_CELL, np.int64)
        self._log: list[Access] = []
        self._logged, self._log_limit = 0, _LOG_LIMIT
        self._reads_in_flight: list[Access] = []

    def grow(self, size: int) -> None:
        self._writes = np.pad(self._writes, (0, size // self._cell - len(self._writes)))
        self._latest_read = np.pad(self._latest_read, (0, size // _WIDEST_CELL - len(self._latest_read)))

    def read(self, order: Ordering, access: Access, in_flight: bool = False) -> Race | None:
        stamps = self._last_writes(access)
        race = self._first_unordered(order, access, stamps, self._unsettled(order, access, stamps))
        if in_flight:
            self._reads_in_flight.append(access)
        else:
            self._log_read(order, access)
        return race

    def write(self, order: Ordering, access: Access, changed: Array, in_flight: bool = False) -> Race | None:
        """`changed` tells, for each byte, whether it gets a new value: stores of one value do not race."""
        if access.width < self._cell:
            self._writes, self._cell = np.repeat(self._writes, self._cell // access.width), access.width
        stamps = self._last_writes(access)
        suspects = self._unsettled(order, access, stamps)
        if suspects.any():
            suspects &= changed.reshape(*stamps.shape, -1).any(axis=2) | ((stamps >= IN_FLIGHT) != in_flight)
        race = self._first_unordered(order, access, stamps, suspects)
        self._stamp(access, (access.stamps | IN_FLIGHT if in_flight else access.stamps)[:, None])
        latest = self._latest_read[access.offsets // _WIDEST_CELL, None]
        if self._reads_in_flight or self._unsettled(order, access, latest).any():
            race = self._overtaken_read(order, access) or race
        return race

    def finish_write(self, access: Access, done: Array, stamps: Array) -> None:
        """The lanes `done` of an asynchronous write have waited for it, at `stamps`."""
        finished = access.subset(done)
        current = self._last_writes(finished)
        self._stamp(finished, np.where(current == (finished.stamps | IN_FLIGHT)[:, None], stamps[:, None], current))

    def finish_read(self, order: Ordering, access: Access, done: Array, stamps: Array) -> None:
        self._log_read(order, replace(access.subset(done), stamps=stamps))
        access.stamps[done] = 0
        if not access.stamps.any():
            self._reads_in_flight.remove(access)

    def last_writer(self, offset: int) -> int:
        return int(self._writes[offset // self._cell])

    def forget_reads(self) -> None:
        """Every logged read is settled."""
        self._log, self._logged = [], 0

    def _last_writes(self, access: Access) -> Array:
        """A row of stamps for each lane."""
        span = max(access.width, self._cell)
        return self._writes.reshape(-1, span // self._cell).take(access.offsets // span, axis=0)

    def _stamp(self, access: Access, stamps: Array) -> None:
        self._writes.reshape(-1, access.width // self._cell)[access.offsets // access.width] = stamps

    def _unsettled(self, order: Ordering, access: Access, stamps: Array) -> Array:
        return np.asarray(stamps > (order.floor[access.lanes, None] if self._one_block else 0))

    def _first_unordered(self, order: Ordering, access: Access, stamps: Array, suspects: Array) -> Race | None:
        if not suspects.any():
            return None
        rows, earlier = np.nonzero(suspects)[0], stamps[suspects]
        ordered = order.follows(access.lanes[rows], earlier)
        if ordered.all():
            return None
        first = int(np.argmin(ordered))
        return Race(int(access.offsets[rows[first]]), int(earlier[first]), int(access.stamps[rows[first]]))

    def _log_read(self, order: Ordering, access: Access) -> None:
        self._latest_read[access.offsets // _WIDEST_CELL] = access.stamps
        self._log.append(access)
        self._logged += len(access.lanes)
        if self._logged > self._log_limit:
            self._log = [_newest_of_each(reads) for reads in self._merged_log(order)]
            self._logged = sum(len(reads.lanes) for reads in self._log)
            self._log_limit = max(_LOG_LIMIT, 2 * self._logged)

    def _merged_log(self, order: Ordering) -> list[Access]:
        """One entry to a width, without the reads that a barrier has settled."""
        merged = []
        for width in sorted({reads.width for reads in self._log}):
            parts = [(reads.lanes, reads.offsets, reads.stamps) for reads in self._log if reads.width == width]
            lanes, offsets, stamps = (np.concatenate(column) for column in zip(*parts, strict=True))
            reads = Access(lanes, offsets, width, stamps)
            merged.append(reads.subset(stamps > order.floor[lanes]) if self._one_block else reads)
        return merged

    def _overtaken_read(self, order: Ordering, write: Access) -> Race | None:
        """Check the write just stamped against the reads of its cells, and drop the reads that it replaces."""
        now, race, kept = int(write.stamps[0]) >> TIME_SHIFT, None, []
        flying = [reads.subset(reads.stamps != 0) for reads in self._reads_in_flight]
        for reads in (*self._merged_log(order), *flying):
            writers = self._last_writes(reads) & ~IN_FLIGHT
            hit = writers >> TIME_SHIFT == now
            rows, later = np.nonzero(hit)[0], writers[hit]
            earlier = reads.stamps[rows] | (IN_FLIGHT if reads in flying else 0)
            ordered = order.follows(order.lanes_of(later), earlier)
            if race is None and not ordered.all():
                first = int(np.argmin(ordered))
                race = Race(int(reads.offsets[rows[first]]), int(earlier[first]), int(later[first]))
            if reads not in flying:
                kept.append(reads.subset(writers.min(axis=1) < reads.stamps))
        self._log, self._logged = kept, sum(len(reads.lanes) for reads in kept)
        return race


def _newest_of_each(reads: Access) -> Access:
    """Only the last read of each place by each thread matters."""
    agents = agent_of(reads.stamps)
    order = np.lexsort((reads.stamps, agents, reads.offsets))
    last = (np.diff(reads.offsets[order], append=-1) != 0) | (np.diff(agents[order], append=-1) != 0)
    return reads.subset(order[last])
