"""The block's sixteen named barriers."""

import numpy as np

from ptxgen.dtypes import u32
from ptxgen.emulator.decoding import Site, instruction
from ptxgen.emulator.instructions.convergence import LAUNCHED_WARP
from ptxgen.emulator.lanes import WARP, Lanes
from ptxgen.emulator.steps import Gate, Step
from ptxgen.emulator.wave import Wave
from ptxgen.plan.arrays import Array
from ptxgen.plan.device import Kind

_BARRIERS = 16


class Barriers:
    def __init__(self, wave: Wave) -> None:
        self._wave, self._geometry = wave, wave.geometry
        self._waiting_at = np.full(wave.geometry.size, -1)
        self._expected = np.zeros(wave.geometry.size, np.int64)

    def arrive(self, numbers: Array, counts: Array | None) -> None:
        wave, lanes = self._wave, self._wave.active
        if lanes.pick(numbers).max() >= _BARRIERS:
            wave.halt(
                "out-of-bounds", lanes.ids[0], f"names barrier {lanes.pick(numbers).max()}; a block has {_BARRIERS}"
            )
        if counts is None and lanes.all and numbers.min() == numbers.max():
            self._release_blocks(lanes)
            return
        self._waiting_at = np.where(lanes.mask, numbers, self._waiting_at)
        self._expected = np.where(lanes.mask, self._geometry.padded if counts is None else counts, self._expected)
        for number in np.unique(lanes.pick(numbers)):
            self._release_full(self._waiting_at == number)

    def released(self) -> Array:
        return np.asarray(self._waiting_at < 0)

    def explain(self, lane: int) -> tuple[Kind, str]:
        block, number = self._geometry.block_of == self._geometry.block_of[lane], self._waiting_at[lane]
        arrived = np.count_nonzero(block & (self._waiting_at == number))
        expected = min(self._expected[lane], self._geometry.threads)
        if self._expected[lane] > self._geometry.padded:
            return "deadlock", f"waits at barrier {number} for {self._expected[lane]} threads; the block has {expected}"
        return "divergence", f"waits at barrier {number}, which only {arrived} of its {expected} threads reach"

    def _release_full(self, waiting: Array) -> None:
        """A barrier counts whole warps."""
        geometry = self._geometry
        absent = (self._wave.launched.mask & ~waiting).reshape(geometry.blocks, -1, WARP).any(axis=2)
        warps = waiting.reshape(geometry.blocks, -1, WARP).any(axis=2) & ~absent
        arrived = (warps.sum(axis=1) * WARP)[geometry.block_of]
        free = waiting & np.repeat(warps.ravel(), WARP) & (arrived >= self._expected)
        self._waiting_at[free] = -1
        whole = free & (arrived == geometry.padded)
        if whole.any():
            self._release_blocks(Lanes(whole))
        if (part := np.flatnonzero(free & ~whole)).size:
            self._wave.order.synchronize(part, geometry.block_of[part])

    def _release_blocks(self, lanes: Lanes) -> None:
        wave = self._wave
        wave.order.synchronize_blocks(lanes)
        if lanes.count == wave.live.count and wave.memory.shared.races:
            wave.memory.shared.races.forget_reads()


_WAIT = Gate(lambda wave: wave.part(Barriers).released(), lambda wave, lane: wave.part(Barriers).explain(lane), rank=1)


@instruction("bar", "barrier")
def barrier(site: Site) -> list[Step]:
    site.flag("cta")
    site.one_of("sync")
    aligned = site.name == "bar" or site.flag("aligned")
    number, *count = (site.source(operand, u32) for operand in site.operands(1, 2))

    def arrive(wave: Wave) -> None:
        counts = wave.decisive(count[0], "a thread count") if count else None
        wave.part(Barriers).arrive(wave.decisive(number, "a barrier's number"), counts)

    return [Step(arrive, LAUNCHED_WARP if aligned else None), Step(gate=_WAIT)]
