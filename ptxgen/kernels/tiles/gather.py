"""Gather indices: a tile's rows come from a list, and need not be neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass

from ptxgen.builder import TensorView, Value
from ptxgen.dtypes import s32


@dataclass(frozen=True, eq=False)
class GatherIndices:
    """The tile's row coordinates index `rows`, a list of the matrix's rows. Those from `end` on are empty."""

    rows: TensorView
    end: Value

    def load(self, first: Value, offsets: Sequence[int]) -> dict[int, Value]:
        """The row at each offset from the position `first`, or 0 for an empty one."""
        start, left, dtype = self.rows.pointer(first), self.end.to(s32) - first.to(s32), self.rows.dtype
        return {offset: (start + offset * dtype.size).load(dtype, left > offset) for offset in offsets}
