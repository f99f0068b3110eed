"""The registers that `wgmma` uses while it runs, and the fences and waits that they need.

Compilers copy accumulators between virtual registers even while they are in flight, and ptxas merges the copies. So a
plain move hands the busy state on, and is no access. Triton also unpacks f16 results early, at the cost of a wait
that ptxas adds: only strict mode counts that as an access.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from ptxgen.emulator.decoding import Site
from ptxgen.emulator.steps import Action, Step
from ptxgen.emulator.wave import Wave
from ptxgen.plan.arrays import Array

MULTIPLY = "wgmma.mma_async.sync.aligned"


@dataclass(frozen=True, eq=False)
class _Use:
    groups: Array  # for each lane, the group that uses the register; -1 for none
    line: int
    written: bool  # an accumulator, not a fragment of A


class WgmmaRegisters:
    def __init__(self, wave: Wave) -> None:
        self._wave = wave
        self.committed, self.completed = np.zeros((2, wave.geometry.size), np.int64)
        self._uses: dict[int, _Use] = {}
        self._fences = np.zeros(wave.geometry.size, np.int64)
        self._touched: dict[int, Array] = {}  # each lane's count of fences when it last touched the register

    def fence(self) -> None:
        self._fences = self._fences + self._wave.active.mask

    def begin(self, accumulators: Sequence[int], fragment: Sequence[int]) -> None:
        wave, mask = self._wave, self._wave.active.mask
        # Compilers sink arithmetic below the fence and ptxas repairs that, so only strict mode follows each register.
        watched = (*accumulators, *fragment) if wave.context.strict else ()
        stale = {id(each): each for slot in watched if (each := self._touched.get(slot)) is not None}
        unfenced = mask & np.logical_or.reduce([self._fences == 0, *(each == self._fences for each in stale.values())])
        if unfenced.any():
            message = "starts a wgmma that races with the last use of its registers: no wgmma.fence lies between them"
            wave.report("race", int(np.argmax(unfenced)), message)
        self._check(fragment, (), "starts a wgmma from")
        for slots, written in ((accumulators, True), (fragment, False)):
            self._assign(slots, _Use(self.committed, wave.line, written))

    def touch(self, reads: Sequence[int], writes: Sequence[int], site: Site) -> None:
        if site.name == "mov" and (len(site.reads) == len(site.writes) == 1 or not self._wave.context.strict):
            for source in filter(None, map(self._uses.get, reads)):
                if self._busy(source).any():
                    self._assign(writes, source)
                    return
        self._check(reads, writes, "uses")
        if self._wave.context.strict:
            for slot in (*reads, *writes):
                self._touched[slot] = np.where(self._wave.active.mask, self._fences, self._touched.get(slot, -1))

    def _busy(self, use: _Use) -> Array:
        return np.asarray((use.groups >= self.completed) & self._wave.active.mask)

    def _check(self, reads: Sequence[int], writes: Sequence[int], action: str) -> None:
        for slot in (*reads, *writes):
            use = self._uses.get(slot)
            if use is not None and (use.written or slot in writes) and (busy := self._busy(use)).any():
                message = f"{action} a register that the wgmma on line {use.line} may still be using"
                self._wave.report("race", int(np.argmax(busy)), f"{message}: no wgmma.wait_group lies between them")
                return

    def _assign(self, slots: Sequence[int], use: _Use) -> None:
        merged: dict[_Use | None, _Use] = {}  # registers that were alike stay alike
        for slot in slots:
            old = self._uses.get(slot)
            if old not in merged:
                groups = np.where(self._wave.active.mask, use.groups, -1 if old is None else old.groups)
                merged[old] = _Use(groups, use.line, use.written)
            self._uses[slot] = merged[old]


def watch_registers(steps: Sequence[tuple[Site, Step]]) -> None:
    """Make each instruction that can touch a wgmma's registers check them first. The others pay nothing."""
    watched = {slot for site, _ in steps if site.name == MULTIPLY for slot in site.lent}
    if not watched:
        return
    moves = [pair for site, _ in steps if site.name == "mov" for pair in product(site.reads, site.writes)]
    while copies := {to for source, to in moves if source in watched} - watched:
        watched |= copies
    for site, step in steps:
        reads, writes = ([slot for slot in slots if slot in watched] for slots in (site.reads, site.writes))
        if step.action and site.name != MULTIPLY and (reads or writes):
            step.action = _watching(step.action, reads, writes, site)


def _watching(action: Action, reads: Sequence[int], writes: Sequence[int], site: Site) -> Action:
    def run(wave: Wave) -> None:
        wave.part(WgmmaRegisters).touch(reads, writes, site)
        action(wave)

    return run
