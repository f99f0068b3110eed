"""Exchanges among the lanes of a warp."""

import numpy as np

from ptxgen.dtypes import b32, pred
from ptxgen.emulator.decoding import Site, instruction
from ptxgen.emulator.instructions.convergence import members_gate
from ptxgen.emulator.instructions.elementwise import marks_or_zeros, smeared
from ptxgen.emulator.lanes import WARP
from ptxgen.emulator.steps import Step
from ptxgen.emulator.wave import Wave


@instruction("shfl.sync")
def shuffle(site: Site) -> Step:
    mode = site.one_of("up", "down", "bfly", "idx")
    site.one_of("b32")
    results, *operands = site.operands(5)
    first, second = site.pair(results)
    destination, in_range = site.destination(first, 32), site.destination(second or "_", pred.bits)
    value, distance, control, members = (site.source(operand, b32) for operand in operands)

    def run(wave: Wave) -> None:
        lane = wave.geometry.thread_of % WARP
        amount, packed = (wave.decisive(slot, "a lane number").astype(np.int64) for slot in (distance, control))
        amount, segment = amount & 31, packed >> 8 & 31
        limit = lane & segment | packed & 31 & ~segment
        wanted = {"up": lane - amount, "down": lane + amount, "bfly": lane ^ amount}.get(mode)
        wanted = lane & segment | amount & ~segment if wanted is None else wanted
        valid = wanted >= limit if mode == "up" else wanted <= limit
        source = wave.geometry.lane_ids - lane + np.where(valid, wanted, lane)
        # What comes from a lane that takes no part is undefined.
        marks = marks_or_zeros(wave, value)[source]
        marks = marks | smeared(~wave.active.mask[source], marks)
        wave.write(destination, wave.registers[value][source], marks if wave.active.pick(marks).any() else None)
        wave.write(in_range, valid)

    return Step(run, members_gate(members))


@instruction("bar.warp.sync")
def synchronize_warp(site: Site) -> Step:
    members = site.source(site.operands(1)[0], b32)

    def run(wave: Wave) -> None:
        lanes = wave.active.ids
        wave.order.synchronize(lanes, lanes // WARP << 32 | wave.registers[members][lanes])

    return Step(run, members_gate(members))
