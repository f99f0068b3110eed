"""The scales of FP8 operands. They are linear, so they go on the sums before any epilogue, on partial sums too."""

from collections.abc import Mapping
from dataclasses import replace

from ptxgen.builder import Builder, Value
from ptxgen.kernels.tiles.fragment import Fragment
from ptxgen.kernels.vectors import load_along, load_by_column
from ptxgen.ops.gemm.kernels.parts.scheduler import Tile
from ptxgen.ops.gemm.op import Gemm


class Scales:
    """Starts loading the scales of one fragment."""

    def __init__(self, b: Builder, op: Gemm, sums: Fragment, tile: Tile) -> None:
        self._rows: Mapping[int, Value] = {}
        self._columns: Mapping[int, Value] = {}
        self._both: list[Value] = []
        if op.epilogue.scales is None:
            return
        of_a, of_b = map(b.tensor, op.scales)
        if op.epilogue.scales == "tensor":
            self._both = [of_a[0], of_b[0]]
        else:
            self._rows = load_along(of_a, (tile.batch, tile.row + sums.row), sums.row_offsets)
            self._columns = load_by_column(b, of_b, (tile.batch, tile.column), sums)

    def apply(self, sums: Fragment) -> Fragment:
        def scaled(total: Value, down: int, across: int) -> Value:
            total = total * rows[down]
            return total * self._columns[across] if self._columns else total

        # The product is taken only now, so that nothing before has to wait for the loads.
        rows = dict.fromkeys(sums.row_offsets, self._both[0] * self._both[1]) if self._both else self._rows
        if not rows:
            return sums
        runs = {
            (down, across): tuple(scaled(total, down, across + index) for index, total in enumerate(run))
            for (down, across), run in sums.runs.items()
        }
        return replace(sums, runs=runs)
