"""Where a tile's rows lie in the output."""

from collections.abc import Sequence

from ptxgen.builder import Builder, Pointer, TensorView, Value
from ptxgen.dtypes import s32
from ptxgen.ops.gemm.kernels.parts.scheduler import Tile
from ptxgen.ops.gemm.op import M


class OutputRows:
    """For a thread whose first element is at `row` and `column`. A split tile goes to its own layer of `output`."""

    def __init__(self, b: Builder, output: TensorView, tile: Tile, row: Value, column: Value) -> None:
        layer = () if tile.split is None else (tile.split,)
        self._output, self._gather, self._batch = output, tile.gather, (*layer, tile.batch)
        self._row, self._column = row, column
        self._first = output.pointer(*self._batch, row, column)
        self._ld = output.stride(len(layer) + 1)
        self.left = (tile.gather.end if tile.gather else b.size(M)).to(s32) - row.to(s32)  # rows from this one on

    def pointers(self, downs: Sequence[int], top: Value | int = 0) -> dict[int, Pointer]:
        """To the thread's column in each row that lies `top + down` below its first."""
        if self._gather:
            rows = self._gather.load(self._row + top, downs)
            return {down: self._output.pointer(*self._batch, row, self._column) for down, row in rows.items()}
        group = self._output.moved(self._first, self._ld, top)
        return {down: self._output.moved(group, self._ld, down) for down in downs}
