"""From a fragment of sums to global memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product

from ptxgen.builder import Builder, Pointer, Value
from ptxgen.builder.memory import pack_words
from ptxgen.dtypes import b16, b32, f32, s32, u32, u64
from ptxgen.kernels.parts.fusion import Fusion
from ptxgen.kernels.parts.scheduler import Tile
from ptxgen.ops.gemm import Gemm, M, N
from ptxgen.plan import Tensor
from ptxgen.tiles.fragment import Fragment
from ptxgen.tiles.shared_tile import Cursor, SharedTile
from ptxgen.tiles.thread_map import ThreadMap

_UNROLLED = 16  # accesses of one thread; more than this go in a loop


class StagedEpilogue:
    """Passes the tile through shared memory, so that whole rows leave in the widest stores that the output allows.

    With `fused`, the op's epilogue is applied: before staging, so that narrow results move, unless it reads the old
    output, which is best loaded in whole rows too. A split tile goes to its own layer of `output`.
    """

    def __init__(self, b: Builder, output: Tensor, fused: Gemm | None) -> None:
        self._b, self._output = b, b.tensor(output)
        self._fusion = None if fused is None else Fusion(b, fused)
        self._fuse_late = fused is not None and fused.epilogue.beta is not None
        self._staged_dtype = f32 if self._fuse_late else output.dtype
        self._vector = output.alignment // output.dtype.size

    def store(self, sums: Fragment, tile: Tile) -> None:
        b, size = self._b, self._staged_dtype.size
        # As many rows at a time as the main loop's memory holds. A warp writes runs of two: in f32, half a warp
        # covers four rows of 32 bytes.
        room = b.release_shared() // (sums.columns * size)
        fitting = (
            rows for rows in range(sums.band, sums.rows + 1, sums.band) if sums.rows % rows == 0 and rows <= room
        )
        rows, unit = max(fitting, default=sums.band), 32 if size == 4 else 16
        staging = SharedTile(rows, sums.columns, size, unit, alternating=len(self._parts(self._vector)) > 1)
        start = b.shared(staging.size)

        b.comment("Epilogue: stage the results in shared memory")
        cursor = Cursor(staging, start, sums.row, sums.column, sums.runs)
        early = None if self._fuse_late else self._fusion
        columns = sorted({across + index for (_, across), run in sums.runs.items() for index in range(len(run))})
        biases = early.biases(tile.column + sums.column, columns) if early else {}
        for top in range(0, sums.rows, staging.rows):
            b.barrier()
            for (down, across), run in sums.runs.items():
                if top <= down < top + staging.rows:
                    results = early.apply_all(run, biases, across) if early else run
                    cursor[down - top, across].store(*pack_words(results, self._staged_dtype))
            b.barrier()
            b.comment(f"Epilogue: store rows {top} to {top + staging.rows - 1} of the tile")
            self._store_rows(staging, start, replace(tile, row=tile.row + top))

    def _store_rows(self, staging: SharedTile, start: Pointer, tile: Tile) -> None:
        b, n, vector = self._b, self._b.size(N), self._vector
        # Scratch rows are padded to whole vectors.
        if vector == 1 or self._output.tensor.role == "scratch":
            self._store_vectors(staging, start, tile, vector, _UNROLLED)
            return
        with b.if_((n % vector == 0) | (tile.column + staging.columns <= n)):
            self._store_vectors(staging, start, tile, vector, _UNROLLED)
        with b.else_():
            b.comment("The edge cuts a vector: store single elements")
            self._store_vectors(staging, start, tile, 1, 1)

    def _store_vectors(self, staging: SharedTile, start: Pointer, tile: Tile, vector: int, unrolled: int) -> None:
        b, output = self._b, self._output
        threads = ThreadMap.widest(staging.rows, staging.columns, vector, b.threads)
        row, column = threads.position(b.thread.x)
        first_row, first_column = tile.row + row, tile.column + column
        rows_left = (b.size(M).to(s32) - tile.row.to(s32)).min(staging.rows) - row.to(s32)
        in_columns = {across: first_column + across < b.size(N) for across in threads.column_offsets}
        late = self._fusion if self._fuse_late else None
        columns = [across + index for across in threads.column_offsets for index in range(vector)]
        biases = late.biases(first_column, columns) if late else {}
        layer = () if tile.split is None else (tile.split,)
        first = output.pointer(*layer, tile.batch, first_row, first_column)
        ld = output.stride(len(layer) + 1)

        with self._row_groups(threads, unrolled) as (top, downs):
            loads = [across + part for across in threads.column_offsets for part in self._parts(vector)]
            cursor = Cursor(staging, start, row + top, column, product(downs, loads))
            for down in downs:
                distance = top + down
                in_rows = rows_left > (distance.to(s32) if isinstance(distance, Value) else distance)
                target = self._below(first, ld, distance)
                for across in threads.column_offsets:
                    inside, destination = in_rows & in_columns[across], target + across * output.dtype.size
                    sources = [cursor[down, across + part] for part in self._parts(vector)]
                    values = self._load_staged(
                        sources, vector, inside if staging.rows % threads.rows_per_pass else None
                    )
                    if late:
                        results = late.apply_all(values, biases, across, late.previous(destination, vector, inside))
                        values = pack_words(results, output.dtype)
                    destination.store(*values, when=inside)

    @contextmanager
    def _row_groups(self, threads: ThreadMap, unrolled: int) -> Iterator[tuple[Value | int, range]]:
        """The passes in groups: the first row of each, and the rows' offsets from it."""
        passes = len(threads.row_offsets)
        most = max(1, unrolled // len(threads.column_offsets))
        height = threads.rows_per_pass * max(count for count in range(1, most + 1) if passes % count == 0)
        downs = range(0, height, threads.rows_per_pass)
        if height >= threads.rows:
            yield 0, downs
        else:
            with self._b.range(0, threads.rows, height, name="store_rows") as top:
                yield top, downs

    def _below(self, first: Pointer, ld: Value, rows: Value | int) -> Pointer:
        if isinstance(rows, int) and rows == 0:
            return first
        b, distance = self._b, rows * self._output.dtype.size
        if ld.dtype == u32:
            return replace(first, base=b.mad_wide(ld, distance, first.base))
        return replace(first, base=b.mad(ld, distance.to(u64) if isinstance(distance, Value) else distance, first.base))

    def _parts(self, vector: int) -> range:
        """Eight sums for a 16-bit output take two loads."""
        return range(0, vector, 16 // self._staged_dtype.size)

    def _load_staged(self, sources: list[Pointer], vector: int, when: Value | None) -> list[Value]:
        width = vector * self._staged_dtype.size // len(sources)
        word = f32 if self._fuse_late else b16 if width == 2 else b32
        return [value for source in sources for value in source.load_vector(word, width // word.size, when)]
