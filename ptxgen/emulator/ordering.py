"""Which memory accesses happen before which. Races are found from this, never from the schedule.

Every access carries a stamp: the time at which it ran and the thread that made it. Every thread has a view: for each
thread of its block, the time up to which that thread's accesses are ordered before its own. Threads that have
synchronised share one view, and a barrier of the whole block only has to raise a floor.
"""

import numpy as np

from ptxgen.emulator.lanes import Geometry, Lanes
from ptxgen.errors import LaunchError
from ptxgen.plan.arrays import Array

# A stamp's bits, from the top: in flight, time, block, thread. Zero means no access at all.
IN_FLIGHT = 1 << 62
TIME_SHIFT, _BLOCK_SHIFT = 36, 12
_TIMES = 1 << 26
_AGENT = (1 << TIME_SHIFT) - 1
_THREAD = (1 << _BLOCK_SHIFT) - 1
MAX_BLOCKS = 1 << TIME_SHIFT - _BLOCK_SHIFT


class Clock:
    """The time of one launch. Each tick remembers what happened then, for messages."""

    def __init__(self) -> None:
        self.events: list[tuple[int, str]] = [(0, "")]

    def tick(self, line: int, action: str) -> int:
        if len(self.events) == _TIMES:
            raise LaunchError("the launch makes more memory accesses than the emulator can track")
        self.events.append((line, action))
        return len(self.events) - 1

    @property
    def now(self) -> int:
        return len(self.events) - 1


class Ordering:
    def __init__(self, geometry: Geometry, clock: Clock) -> None:
        self.clock, self._geometry = clock, geometry
        self._agents = (geometry.first_block + geometry.block_of) << _BLOCK_SHIFT | geometry.thread_of
        # The latest stamp of its own block that each lane is sure to follow.
        self.floor = np.zeros(geometry.size, np.int64)
        self._views = np.zeros((16, geometry.padded), np.int32)
        self._view_count = 1
        self._view_of = np.zeros(geometry.size, np.intp)

    def stamps(self, lanes: Array, line: int, action: str) -> Array:
        """For an access that `lanes` make now."""
        return np.asarray(self._agents[lanes] | self.clock.tick(line, action) << TIME_SHIFT)

    def synchronize_blocks(self, lanes: Lanes) -> None:
        """`lanes` are whole blocks."""
        self.floor[lanes.mask] = self.clock.now << TIME_SHIFT | _AGENT

    def synchronize(self, lanes: Array, groups: Array) -> None:
        """Lanes with the same number in `groups` meet, and each learns what the others know."""
        group = np.unique(groups, return_inverse=True)[1]
        pairs = np.unique(group * self._view_count + self._view_of[lanes])
        starts = np.flatnonzero(np.diff(pairs // self._view_count, prepend=-1))
        views = np.maximum.reduceat(self._views[pairs % self._view_count], starts)
        views[group, self._geometry.thread_of[lanes]] = self.clock.now
        first = self._keep(views)
        self._view_of[lanes] = first + group

    def follows(self, lanes: Array, stamps: Array) -> Array:
        """Whether each lane is ordered after the access stamped beside it."""
        own, thread = self._agents[lanes], stamps & _THREAD
        same_block = (stamps & _AGENT) >> _BLOCK_SHIFT == own >> _BLOCK_SHIFT
        seen = self._views[self._view_of[lanes], thread] >= stamps >> TIME_SHIFT
        known = (thread == own & _THREAD) | (stamps <= self.floor[lanes]) | seen
        return np.asarray(same_block & known & (stamps < IN_FLIGHT))

    def lanes_of(self, stamps: Array) -> Array:
        """The lanes that made accesses of this wave."""
        block = ((stamps & _AGENT) >> _BLOCK_SHIFT) - self._geometry.first_block
        return np.asarray(block * self._geometry.padded + (stamps & _THREAD))

    def describe(self, stamp: int) -> str:
        line, action = self.clock.events[(stamp & ~IN_FLIGHT) >> TIME_SHIFT]
        return (
            f"the {action} on line {line} by {self._geometry.name((stamp & _AGENT) >> _BLOCK_SHIFT, stamp & _THREAD)}"
        )

    def what_is_missing(self, earlier: int, later: int) -> str:
        first, second = earlier & _AGENT, later & _AGENT
        if first >> _BLOCK_SHIFT != second >> _BLOCK_SHIFT:
            return "nothing orders different blocks"
        if earlier & IN_FLIGHT:
            return "no wait has completed that copy"
        return "no barrier lies between them"

    def _keep(self, views: Array) -> int:
        """Store new views and return the first one's number."""
        if self._view_count + len(views) > len(self._views):
            used, self._view_of = np.unique(self._view_of, return_inverse=True)
            spare = np.zeros((len(used) + 4 * len(views), self._views.shape[1]), np.int32)
            self._views, self._view_count = np.concatenate([self._views[used], spare]), len(used)
        first, self._view_count = self._view_count, self._view_count + len(views)
        self._views[first : self._view_count] = views
        return first


def agent_of(stamps: Array) -> Array:
    return np.asarray(stamps & _AGENT)
