"""Loads that race with a store but whose value goes nowhere.

Where a tensor has fewer elements than a block has threads, Triton has the spare threads load it too and then store
nothing. Outside strict mode such a race counts only if one of the readers goes on to store or pass on anything.
"""

from dataclasses import dataclass

import numpy as np

from ptxgen.emulator.races import Race
from ptxgen.emulator.stamps import time_of
from ptxgen.emulator.wave import Wave
from ptxgen.plan.arrays import Array


@dataclass
class _Suspicion:
    race: Race
    place: str
    read_at: Array  # each lane's earliest racing read


class StaleReads:
    def __init__(self, wave: Wave) -> None:
        self._wave = wave
        self._by_line: dict[int, _Suspicion] = {}

    def defer(self, race: Race, place: str) -> bool:
        """Whether the verdict on a race in global memory can wait for the end of the wave."""
        wave, readers = self._wave, race.readers
        if wave.context.strict or readers is None:
            return False
        suspicion = self._by_line.setdefault(wave.line, _Suspicion(race, place, np.full(wave.geometry.size, 2**62)))
        np.minimum.at(suspicion.read_at, wave.order.lanes_of(readers), time_of(readers))
        return True

    def report(self) -> None:
        for line, suspicion in self._by_line.items():
            if (self._wave.last_effect >= suspicion.read_at).any():
                self._wave.line = line
                self._wave.report_race(suspicion.race.earlier, suspicion.race.later, suspicion.place)
