"""The emulator as a device."""

import math
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import lru_cache

import numpy as np

from ptxgen.emulator.findings import Findings, Halt
from ptxgen.emulator.global_memory import GlobalMemory
from ptxgen.emulator.lanes import Geometry
from ptxgen.emulator.limits import check_launch
from ptxgen.emulator.ordering import Clock
from ptxgen.emulator.program import Program
from ptxgen.emulator.scheduler import Scheduler
from ptxgen.emulator.traffic import Traffic
from ptxgen.emulator.wave import Context, Wave
from ptxgen.errors import LaunchError, suggest
from ptxgen.plan import Call
from ptxgen.plan.arrays import Array
from ptxgen.plan.device import Finding
from ptxgen.ptx import ir
from ptxgen.ptx.parser import parse_module
from ptxgen.ptx.targets import get_target

DEFAULT_BUDGET = 2_000_000
_WAVE_LANES = 4096  # enough to hide NumPy's cost per call, and few enough to stay in cache
_WAVE_SHARED = 8 << 20


class Emulator:
    """`budget` bounds the instructions that one wave of blocks may run. `traffic` collects counts by line."""

    name = "emulator"

    def __init__(self, budget: int = DEFAULT_BUDGET, traffic: Traffic | None = None) -> None:
        self.memory, self.traffic, self._budget = GlobalMemory(), traffic, budget

    def allocate(self, name: str, size: int, read_only: bool = False) -> int:
        return self.memory.allocate(name, size, read_only)

    def free(self, address: int) -> None:
        self.memory.free(address)

    def poison(self, address: int) -> None:
        self.memory.find(address, 0)[0].reset()

    def upload(self, address: int, data: Array) -> None:
        buffer, offset = self.memory.find(address, len(data))
        buffer.write(offset, data)

    def download(self, address: int, size: int) -> Array:
        buffer, offset = self.memory.find(address, size)
        return buffer.read(offset, size)[0]

    def run(self, ptx: str, calls: Sequence[Call]) -> list[Finding]:
        """Stops after the first launch that has findings."""
        for call in calls:
            if findings := self._launch(ptx, call):
                return findings
        return []

    def _launch(self, ptx: str, call: Call) -> list[Finding]:
        program = _program(ptx, call.entry)
        check_launch(program, get_target(_module(ptx).target), call)
        parameters = bytearray(program.parameter_size)
        for placed, argument in zip(program.parameters, call.arguments, strict=True):
            parameters[placed.address : placed.address + placed.size] = argument.to_bytes()
        for buffer in self.memory.buffers.values():
            buffer.begin_launch()
        shared_size = program.static_shared + call.shared
        context = Context(bytes(parameters), shared_size, self.memory, Clock(), Findings(), self.traffic)

        blocks, padded = math.prod(call.grid), Geometry(call.grid, call.block, 0, 1).padded
        together = max(1, min(_WAVE_LANES // padded, _WAVE_SHARED // max(1, shared_size)))
        # Inactive lanes compute on whatever they hold, so NumPy's warnings mean nothing here.
        with np.errstate(all="ignore"), suppress(Halt):
            for first in range(0, blocks, together):
                geometry = Geometry(call.grid, call.block, first, min(together, blocks - first))
                with closing(Wave(geometry, program.file.slots, context)) as wave:
                    Scheduler(wave, program.steps, self._budget).run()
        return context.findings.to_list()


@lru_cache(maxsize=4)
def _module(ptx: str) -> ir.Module:
    return parse_module(ptx)


@lru_cache(maxsize=8)
def _program(ptx: str, entry: str) -> Program:
    module = _module(ptx)
    if entry not in module.entries:
        raise LaunchError(f"the PTX has no entry {entry!r}; {suggest(entry, module.entries)}")
    return Program(module, module.entries[entry])
