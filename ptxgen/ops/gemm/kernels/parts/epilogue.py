"""From a whole block's fragment of sums to global memory."""

from dataclasses import replace

from ptxgen.builder import Builder
from ptxgen.builder.memory import pack_words
from ptxgen.kernels.tiles.fragment import Fragment
from ptxgen.kernels.tiles.shared_tile import Cursor
from ptxgen.ops.gemm.kernels.parts.fusion import Fusion
from ptxgen.ops.gemm.kernels.parts.row_stores import RowStores
from ptxgen.ops.gemm.kernels.parts.scheduler import Tile
from ptxgen.ops.gemm.op import Gemm
from ptxgen.plan import Tensor


class StagedEpilogue:
    """Passes the tile through the main loop's shared memory, so that it leaves in whole rows.

    With `fused`, the op's epilogue is applied: before staging, so that narrow results move, unless it reads the old
    output.
    """

    def __init__(self, b: Builder, output: Tensor, fused: Gemm | None) -> None:
        b.tensor(output)
        fusion = None if fused is None else Fusion(b, fused)
        self._b, self._early = b, None if fusion is None or fusion.reads_output else fusion
        self._rows = RowStores(b, output, None if self._early else fusion, b.thread.x, b.threads)

    def store(self, sums: Fragment, tile: Tile) -> None:
        b, early, dtype = self._b, self._early, self._rows.staged_dtype
        # As many rows at a time as the main loop's memory holds.
        room = b.release_shared() // (sums.columns * dtype.size)
        fitting = (
            rows for rows in range(sums.band, sums.rows + 1, sums.band) if sums.rows % rows == 0 and rows <= room
        )
        staging = self._rows.staging(max(fitting, default=sums.band), sums.columns)
        start = b.shared(staging.size)

        b.comment("Epilogue: stage the results in shared memory")
        cursor = Cursor(staging, start, sums.row, sums.column, sums.runs)
        biases = early.biases(tile.column + sums.column, sums.column_offsets) if early else {}
        for top in range(0, sums.rows, staging.rows):
            b.barrier()
            for (down, across), run in sums.runs.items():
                if top <= down < top + staging.rows:
                    results = early.apply_all(run, biases, across) if early else run
                    cursor[down - top, across].store(*pack_words(results, dtype))
            b.barrier()
            b.comment(f"Epilogue: store rows {top} to {top + staging.rows - 1} of the tile")
            self._rows.store(staging, start, replace(tile, row=tile.row + top))
