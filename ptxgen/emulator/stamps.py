"""Every access carries a stamp: when it was made, and by which agent.

An agent is a thread, or a unit that works for threads: an mbarrier's copies, a warpgroup's MMAs, a thread's bulk
stores. Each has a column within its cluster.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ptxgen.errors import LaunchError
from ptxgen.plan.arrays import Array

# A stamp's bits, from the top. Zero means no access at all.
IN_FLIGHT = 1 << 62  # a cp.async that has not been waited for
BY_UNIT = 1 << 61  # so that it sorts after whatever a barrier of threads has settled
TIME_SHIFT, CLUSTER_SHIFT = 36, 15
AGENT, COLUMN = (1 << TIME_SHIFT) - 1, (1 << CLUSTER_SHIFT) - 1
MAX_CLUSTERS = 1 << TIME_SHIFT - CLUSTER_SHIFT
_TIMES = 1 << 25


class Manner(IntEnum):
    PLAIN = 0
    STRONG = 1  # atomic, volatile or relaxed: two of these do not race
    COPY = 2  # cp.async
    PROXY = 3  # TMA and wgmma, which see ordinary writes only after a proxy fence


@dataclass(frozen=True)
class AccessKind:
    """What kind of access an instruction makes. `unit` is the column of the unit that makes it, if any does."""

    action: str
    manner: Manner = Manner.PLAIN
    unit: int | None = None


LOAD, STORE = AccessKind("load"), AccessKind("store")


def time_of(stamps: Array) -> Array:
    return np.asarray(stamps >> TIME_SHIFT & _TIMES - 1)


class Clock:
    """The time of one launch. Each tick remembers what happened then."""

    def __init__(self) -> None:
        self._events: list[tuple[int, str, int]] = [(0, "", 0)]
        self.manners = np.zeros(1024, np.uint8)

    @property
    def now(self) -> int:
        return len(self._events) - 1

    def tick(self, line: int, access_kind: AccessKind, column: int) -> int:
        time = len(self._events)
        if time == len(self.manners):
            if time == _TIMES:
                raise LaunchError("the launch makes more memory accesses than the emulator can track")
            self.manners = np.pad(self.manners, (0, time))
        self._events.append((line, access_kind.action, column))
        self.manners[time] = access_kind.manner
        return time

    def event(self, stamp: int) -> tuple[int, str, int]:
        """The line, the action, and the column of the first thread that took part."""
        return self._events[stamp >> TIME_SHIFT & _TIMES - 1]
