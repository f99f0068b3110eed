"""Which memory accesses happen before which. Races are found from this, never from the schedule.

Every thread has a view: for each agent of its cluster, the time up to which that agent's accesses are ordered before
its own. Threads that have synchronised share one view. While nothing but threads and barriers is in play, a barrier of
the whole block only has to raise a floor.
"""

from collections.abc import Hashable, Iterable
from enum import IntEnum
from typing import TypeAlias

import numpy as np

from ptxgen.emulator.lanes import Geometry, Lanes
from ptxgen.emulator.stamps import (
    AGENT,
    BY_UNIT,
    CLUSTER_SHIFT,
    COLUMN,
    IN_FLIGHT,
    TIME_SHIFT,
    AccessKind,
    Clock,
    Manner,
    time_of,
)
from ptxgen.errors import LaunchError
from ptxgen.plan.arrays import Array

# Views by cluster, each [plane, column]. Neither the dict nor its arrays change once it is made.
Knowledge: TypeAlias = dict[int, Array]


class Plane(IntEnum):
    """A view has a row of times for each. All but the first hold only what a fence of that kind has passed on."""

    ORDERED = 0
    SHARED_PROXY = 1
    GLOBAL_PROXY = 2
    MBARRIER_INIT = 3


def merged(*parts: Knowledge) -> Knowledge:
    total = dict(parts[0])
    for part in parts[1:]:
        for cluster, view in part.items():
            known = total.get(cluster, view)
            if known is not view:
                width = max(known.shape[1], view.shape[1])
                view = np.maximum(_widened(known, width), _widened(view, width))
            total[cluster] = view
    return total


def _widened(views: Array, width: int) -> Array:
    missing = width - views.shape[-1]
    return np.pad(views, [(0, 0)] * (views.ndim - 1) + [(0, missing)]) if missing else views


class Ordering:
    """In `strict` mode a cp.async, like any ordinary write, needs a proxy fence before TMA or wgmma reads it."""

    def __init__(self, geometry: Geometry, clock: Clock, strict: bool) -> None:
        self.clock, self.strict, self.geometry = clock, strict, geometry
        self._columns = geometry.lane_ids % geometry.cluster_lanes
        self._agents = geometry.cluster_of << CLUSTER_SHIFT | self._columns
        self._units: dict[Hashable, int] = {}
        # The latest stamp of its own block's threads that each lane is sure to follow.
        self.floor = np.zeros(geometry.size, np.int64)
        self._floors_suffice = geometry.cluster_size == 1
        self._views = np.zeros((16, len(Plane), geometry.cluster_lanes), np.int32)
        self._abroad: list[Knowledge] = [{}]  # for each view, what it knows of other clusters
        self._view_of = np.zeros(geometry.size, np.intp)
        # As they were at each lane's last memory fence.
        self._fence_view_of, self._fence_floor = self._view_of.copy(), self.floor.copy()
        self._fence_time = np.zeros(geometry.size, np.int32)

    # Accesses

    def unit(self, key: Hashable) -> int:
        """The column of a unit, the same in every cluster."""
        if key not in self._units:
            column = self._units[key] = self.geometry.cluster_lanes + len(self._units)
            if column > COLUMN:
                raise LaunchError("the kernel has more mbarriers and bulk groups than the emulator can track")
            if column == self._views.shape[2]:
                self._views = _widened(self._views, column + 32)
        return self._units[key]

    def stamps(self, lanes: Array, line: int, access_kind: AccessKind) -> Array:
        """For an access that `lanes` make, or ask a unit for, now."""
        agents = self._agents[lanes]
        time = self.clock.tick(line, access_kind, int(agents[0]) & COLUMN) << TIME_SHIFT
        return np.asarray(
            agents | time if access_kind.unit is None else agents & ~COLUMN | (access_kind.unit | time | BY_UNIT)
        )

    def follows(self, lanes: Array, stamps: Array, plane: Plane = Plane.ORDERED) -> Array:
        """Whether each lane is ordered after the access stamped beside it."""
        own, column, time, view = self._agents[lanes], stamps & COLUMN, time_of(stamps), self._view_of[lanes]
        cluster = (stamps & AGENT) >> CLUSTER_SHIFT
        at_home = cluster == own >> CLUSTER_SHIFT
        known = self._views[view, plane, column * at_home] >= time
        if plane == Plane.ORDERED:
            same_block = column // self.geometry.padded == self.geometry.rank_of[lanes]
            known |= (column == own & COLUMN) | (same_block & (stamps <= self.floor[lanes]))
        known &= at_home
        if not self._floors_suffice and not at_home.all():
            pairs = np.where(at_home, -1, view << 32 | cluster)
            for pair in np.unique(pairs[~at_home]).tolist():
                if (theirs := self._abroad[pair >> 32].get(pair & 0xFFFFFFFF)) is not None:
                    chosen = (pairs == pair) & (column < theirs.shape[1])
                    known[chosen] = theirs[plane, column[chosen]] >= time[chosen]
        return np.asarray(known & (stamps < IN_FLIGHT))

    def may_follow(self, lanes: Array, stamps: Array, manner: Manner) -> Array:
        """Whether an access in `manner` is free of a race with the earlier ones."""
        ordered = self.follows(lanes, stamps)
        if manner == Manner.STRONG:
            ordered |= self.clock.manners[time_of(stamps)] == Manner.STRONG
        return ordered

    def is_visible_to_proxy(self, lanes: Array, writes: Array, plane: Plane) -> Array:
        manners = self.clock.manners[time_of(writes)]
        exempt = (manners == Manner.PROXY) | (False if self.strict else manners == Manner.COPY)
        return np.asarray(exempt if exempt.all() else exempt | self.follows(lanes, writes, plane))

    def distinct(self, lanes: Array) -> Array:
        """One of a block's `lanes` for each different view among them."""
        return np.asarray(lanes[np.unique(self._view_of[lanes], return_index=True)[1]])

    def lanes_of(self, stamps: Array) -> Array:
        """The lanes that made accesses of this wave."""
        cluster = ((stamps & AGENT) >> CLUSTER_SHIFT) - self.geometry.cluster_of[0]
        return np.asarray(cluster * self.geometry.cluster_lanes + (stamps & COLUMN))

    # Synchronisation

    def synchronize_blocks(self, lanes: Lanes) -> None:
        """`lanes` are whole blocks."""
        self.floor[lanes.mask] = self.clock.now << TIME_SHIFT | AGENT
        if not self._floors_suffice:
            self.synchronize(lanes.ids, self.geometry.block_of[lanes.ids])

    def synchronize(self, lanes: Array, groups: Array) -> None:
        """Lanes of one block with the same number in `groups` meet, and each learns what the others know."""
        group, count = np.unique(groups, return_inverse=True)[1], len(self._abroad)
        pairs = np.unique(group * count + self._view_of[lanes])
        starts = np.flatnonzero(np.diff(pairs // count, prepend=-1))
        views = self._views[pairs % count]
        if len(starts) < len(pairs):
            views = np.array([part.max(axis=0) for part in np.split(views, starts[1:])])
        views[group, Plane.ORDERED, self._columns[lanes]] = self.clock.now
        abroad: list[Knowledge] = [{}] * len(starts)
        if any(self._abroad):
            abroad = [merged(*(self._abroad[view] for view in part)) for part in np.split(pairs % count, starts[1:])]
        self._assign(lanes, group, views, abroad)

    def release(self, lanes: Array, as_of_fence: bool = False) -> Knowledge:
        """All that lanes of one cluster know and have done: by now, or by their last memory fence."""
        self._floors_suffice = False
        view_of, floor = (self._fence_view_of, self._fence_floor) if as_of_fence else (self._view_of, self.floor)
        views, cluster = np.unique(view_of[lanes]), int(self.geometry.cluster_of[lanes[0]])
        view = self._views[views].max(axis=0)
        times = self._fence_time[lanes] if as_of_fence else self.clock.now
        self._add_own_past(view[Plane.ORDERED], lanes, times, floor)
        return merged({cluster: view}, *(self._abroad[index] for index in views))

    def release_relaxed(self, lanes: Array) -> Knowledge:
        """What an arrival with no release of its own passes on: only what fences have prepared."""
        cluster = int(self.geometry.cluster_of[lanes[0]])
        initialized = np.zeros(self._views.shape[1:], np.int32)
        initialized[Plane.MBARRIER_INIT] = self._views[np.unique(self._view_of[lanes]), Plane.MBARRIER_INIT].max(axis=0)
        return merged(self.release(lanes, as_of_fence=True), {cluster: initialized})

    def acquire(self, lanes: Array, knowledge: Knowledge) -> None:
        """For lanes of one cluster."""
        self._floors_suffice = False
        old, group = np.unique(self._view_of[lanes], return_inverse=True)
        cluster, views = int(self.geometry.cluster_of[lanes[0]]), self._views[old]
        if (home := knowledge.get(cluster)) is not None:
            np.maximum(views, _widened(home, views.shape[2]), out=views)
        foreign = {other: view for other, view in knowledge.items() if other != cluster}
        self._assign(lanes, group, views, [merged(self._abroad[index], foreign) for index in old])

    def work_of(self, unit: int, lane: int, time: int) -> Knowledge:
        """That a unit of `lane`'s cluster has finished what it was asked for up to `time`."""
        view = np.zeros(self._views.shape[1:], np.int32)
        view[Plane.ORDERED, unit] = time
        return {int(self.geometry.cluster_of[lane]): view}

    def fence_memory(self, lanes: Array) -> None:
        self._fence_view_of[lanes], self._fence_floor[lanes] = self._view_of[lanes], self.floor[lanes]
        self._fence_time[lanes] = self.clock.now

    def has_fenced(self, lanes: Array) -> bool:
        return bool(self._fence_time[lanes].any())

    def fence(self, lanes: Array, planes: Iterable[Plane]) -> None:
        """All that `lanes` follow passes into `planes`."""
        self._floors_suffice = False
        keys = self.geometry.block_of[lanes] << 32 | self._view_of[lanes]
        pairs, group = np.unique(keys, return_inverse=True)
        views, chosen = self._views[pairs & 0xFFFFFFFF], list(planes)
        for index, view in enumerate(views):
            past = view[Plane.ORDERED].copy()
            self._add_own_past(past, lanes[group == index], self.clock.now, self.floor)
            view[chosen] = np.maximum(view[chosen], past)
        abroad = [dict(self._abroad[view]) for view in (pairs & 0xFFFFFFFF).tolist()]
        for knowledge in abroad:
            for cluster, theirs in knowledge.items():
                knowledge[cluster] = theirs.copy()
                knowledge[cluster][chosen] = np.maximum(theirs[chosen], theirs[Plane.ORDERED])
        self._assign(lanes, group, views, abroad)

    def _add_own_past(self, times: Array, lanes: Array, own: Array | int, floor: Array) -> None:
        """Write into a row of times what the floors and program order leave implicit."""
        padded = self.geometry.padded
        ranks = self.geometry.rank_of[lanes]
        for rank in range(ranks[0], ranks[-1] + 1):
            block = times[rank * padded : (rank + 1) * padded]
            np.maximum(block, floor[lanes[ranks == rank]].max(initial=0) >> TIME_SHIFT, out=block)
        times[self._columns[lanes]] = np.maximum(times[self._columns[lanes]], own)

    def _assign(self, lanes: Array, group: Array, views: Array, abroad: list[Knowledge]) -> None:
        """Give each lane the new view numbered in `group`, first dropping unused views if there is no room."""
        if len(self._abroad) + len(views) > len(self._views):
            used, renumbered = np.unique(np.r_[self._view_of, self._fence_view_of], return_inverse=True)
            self._view_of, self._fence_view_of = renumbered.reshape(2, -1)
            spare = np.zeros((len(used) + 2 * len(views) + 32, *self._views.shape[1:]), np.int32)
            self._views, self._abroad = np.concatenate([self._views[used], spare]), [self._abroad[i] for i in used]
        first = len(self._abroad)
        self._views[first : first + len(views)] = views
        self._abroad += abroad
        self._view_of[lanes] = first + group

    # Messages

    def describe(self, stamp: int) -> str:
        line, action, asker = self.clock.event(stamp)
        rank, thread = divmod(asker if stamp & BY_UNIT else stamp & COLUMN, self.geometry.padded)
        return f"the {action} on line {line} by {self.geometry.name((stamp & AGENT) >> CLUSTER_SHIFT, rank, thread)}"

    def what_is_missing(self, earlier: int, later: int) -> str:
        if (earlier ^ later) & AGENT & ~COLUMN:
            return "no release and acquire order these different blocks"
        if earlier & (IN_FLIGHT | BY_UNIT):
            return "no wait for the earlier one comes before the later"
        return "no barrier lies between them"
