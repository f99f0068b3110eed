"""What every strategy does, and the strategy that learns nothing."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np


class Strategy(ABC):
    """Hands out each point of a space at most once. The same seed and calls give the same answers."""

    def __init__(self, size: int) -> None:
        self._free = np.ones(size, dtype=bool)
        self._pending: list[int] = []
        self._told: dict[int, float | None] = {}

    def ask(self, wanted: int | None = None) -> int | None:
        """A point that was neither asked nor told, if one is left: `wanted`, or else the strategy's choice.

        Earlier ones need not have been told yet.
        """
        if not self._free.any():
            return None
        index = self._choose() if wanted is None else wanted
        self._free[index] = False
        self._pending.append(index)
        return index

    def tell(self, index: int, time: float | None) -> None:
        """`None` is a failure. The point need not have been asked, and a later word on it replaces an earlier."""
        if not 0 <= index < len(self._free):
            raise IndexError(f"no point {index} among {len(self._free)}")
        if index in self._pending:
            self._pending.remove(index)
        self._free[index] = False
        self._told[index] = time if time is not None and 0 < time < math.inf else None

    @abstractmethod
    def _choose(self) -> int:
        """One of the free points."""


class InOrder(Strategy):
    def __init__(self, order: Sequence[int]) -> None:
        super().__init__(len(order))
        self._order = iter(order)

    def _choose(self) -> int:
        return next(index for index in self._order if self._free[index])
