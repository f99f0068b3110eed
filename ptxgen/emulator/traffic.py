"""How well each line's accesses suit the memory system."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ptxgen.emulator.lanes import WARP
from ptxgen.plan.arrays import Array

_BANKS, _WORD, _SECTOR = 32, 4, 32


@dataclass
class Traffic:
    """Counts by PTX line. A request is one instruction of one warp."""

    shared_requests: Counter[int] = field(default_factory=Counter)
    bank_conflicts: Counter[int] = field(default_factory=Counter)  # extra passes through the banks
    global_requests: Counter[int] = field(default_factory=Counter)
    sectors: Counter[int] = field(default_factory=Counter)

    def count_shared(self, line: int, lanes: Array, addresses: Array, width: int) -> None:
        """Lanes are served in phases of 128 bytes; two different words of one bank in a phase conflict."""
        unit = max(width, _WORD)
        per_phase = _BANKS * _WORD // unit
        distinct = np.unique(lanes // per_phase << 32 | addresses // unit)
        load = np.bincount((distinct >> 32) * per_phase + (distinct & 0xFFFFFFFF) % per_phase)
        passes = np.pad(load, (0, -len(load) % per_phase)).reshape(-1, per_phase).max(axis=1)
        self.shared_requests[line] += len(np.unique(lanes // WARP))
        if extra := int(passes.sum() - np.count_nonzero(passes)):
            self.bank_conflicts[line] += extra

    def count_global(self, line: int, lanes: Array, offsets: Array) -> None:
        self.global_requests[line] += len(np.unique(lanes // WARP))
        self.sectors[line] += len(np.unique(lanes // WARP << 40 | offsets // _SECTOR))
