"""Runs a wave. The lanes with the lowest program counter go first, so that diverged ones meet again."""

from collections.abc import Sequence

import numpy as np

from ptxgen.emulator.lanes import Lanes
from ptxgen.emulator.steps import Step
from ptxgen.emulator.wave import Wave


class Scheduler:
    def __init__(self, wave: Wave, steps: Sequence[Step], budget: int) -> None:
        self._wave, self._steps, self._budget = wave, steps, budget
        self._executed = 0
        self._ready: dict[int, Lanes] = {0: wave.live}
        self._waiting: dict[int, Lanes] = {}  # at gates

    def run(self) -> None:
        while self._ready or self._waiting:
            if self._ready:
                at = min(self._ready)
                self._run_from(at, self._ready.pop(at))
            else:
                self._wake()

    def _run_from(self, at: int, group: Lanes) -> None:
        """Until the group ends, splits, has to wait, or jumps while others are ready."""
        wave, steps, ready = self._wave, self._steps, self._ready
        while True:
            if at in ready:
                group |= ready.pop(at)
            step = steps[at]
            wave.line, wave.group, wave.active = step.line, group, group
            self._executed += 1
            if step.gate:
                group = self._pass_gate(at, group)
                if not group.count:
                    return
            active = group
            if step.guard is not None:
                condition = wave.decisive(step.guard, "a predicate")
                active = wave.active = group.where(~condition if step.negated else condition)
            if not active.count:
                pass
            elif step.action:
                step.action(wave)
            elif step.targets or step.exits:
                self._check_budget(active)
                if active is group and len(step.targets) == 1 and not ready:
                    at = step.targets[0]
                    continue
                self._schedule(at + 1, group.without(active))
                self._leave(step, active)
                return
            at += 1

    def _leave(self, step: Step, lanes: Lanes) -> None:
        wave = self._wave
        if step.exits:
            wave.live = wave.live.without(lanes)
        elif step.selector is None:
            self._schedule(step.targets[0], lanes)
        else:
            choice = wave.decisive(step.selector, "a branch target")
            if (beyond := lanes.where(choice >= len(step.targets))).count:
                wave.halt(
                    "out-of-bounds", beyond.ids[0], f"picks target {choice[beyond.ids[0]]} of {len(step.targets)}"
                )
            for index in np.unique(lanes.pick(choice)):
                self._schedule(step.targets[index], lanes.where(choice == index))

    def _schedule(self, at: int, lanes: Lanes) -> None:
        if lanes.count:
            self._ready[at] = self._ready[at] | lanes if at in self._ready else lanes

    def _pass_gate(self, at: int, group: Lanes) -> Lanes:
        wave, gate = self._wave, self._steps[at].gate
        assert gate
        if at in self._waiting:
            wave.group = wave.active = group = group | self._waiting.pop(at)
        passing = gate.passing(wave)
        if passing is not None and (through := group.where(passing)) is not group:
            self._waiting[at] = group.without(through)
            wave.group = wave.active = group = through
        return group

    def _wake(self) -> None:
        """Nothing is ready: release lanes whose gate has opened since, or find that none ever will."""
        wave = self._wave
        gates = [(gate, at) for at in sorted(self._waiting) if (gate := self._steps[at].gate)]
        for gate, at in gates:
            wave.line, wave.group, wave.active = self._steps[at].line, self._waiting[at], self._waiting[at]
            passing = gate.passing(wave)
            if passing is None or (passing & wave.active.mask).any():
                self._ready[at] = self._waiting.pop(at)
        if not self._ready:
            gate, at = min(gates, key=lambda waiting: waiting[0].rank)
            wave.line, wave.group, wave.active = self._steps[at].line, self._waiting[at], self._waiting[at]
            lane = int(wave.active.ids[0])
            kind, reason = gate.stuck(wave, lane)
            wave.halt(kind, lane, reason)

    def _check_budget(self, lanes: Lanes) -> None:
        if self._executed > self._budget:
            message = f"is still running after the budget of {self._budget:,} instructions: is this loop endless?"
            self._wave.halt("deadlock", lanes.ids[0], message)
