"""From a fragment of sums straight to global memory."""

from collections.abc import Mapping

from ptxgen.builder import Builder, Pointer, Value, Var
from ptxgen.builder.memory import pack_words
from ptxgen.builder.values import unpack
from ptxgen.dtypes import s32
from ptxgen.kernels.tiles.fragment import Fragment
from ptxgen.ops.gemm.kernels.parts.fusion import Fusion
from ptxgen.ops.gemm.kernels.parts.output_rows import OutputRows
from ptxgen.ops.gemm.kernels.parts.scheduler import Tile
from ptxgen.ops.gemm.op import Gemm, N
from ptxgen.plan import Tensor, ceil_div


class DirectEpilogue:
    """No shared memory and no barrier: the shortest way out for a few sums, or for runs that fill whole sectors."""

    def __init__(self, b: Builder, output: Tensor, fused: Gemm | None) -> None:
        self._b, self._output = b, b.tensor(output)
        self._fusion = None if fused is None else Fusion(b, fused)

    def load_biases(self, sums: Fragment, tile: Tile) -> Mapping[int, Value]:
        return self._fusion.fragment_biases(sums, tile.column) if self._fusion else {}

    def store(self, sums: Fragment, tile: Tile, biases: Mapping[int, Value]) -> None:
        b, output, fusion, size = self._b, self._output, self._fusion, self._output.dtype.size
        b.comment("Epilogue: store the results from registers")
        row, column = tile.row + sums.row, tile.column + sums.column
        # Scratch is read back in whole vectors, so its padding is written too.
        vector = output.tensor.alignment // size if output.tensor.role == "scratch" else 1
        columns_left = b.size(ceil_div(N, vector) * vector, "padded_n").to(s32) - column.to(s32)
        rows = OutputRows(b, output, tile, row, column)
        starts = rows.pointers(sums.row_offsets)
        lefts = {down: b.select(rows.left > down, columns_left, 0) for down in starts}  # a row past the edge has none
        for (down, across), run in sums.runs.items():
            start, left = starts[down], lefts[down]
            places = [(start + (across + index) * size, left > across + index) for index in range(len(run))]
            if size == 2 and (len(run) == 1 or output.tensor.alignment == 2) and not biases:
                # ptxas pairs lone conversions and puts them where their inputs were made, which would be above the
                # wait for a wgmma. Adding zero makes the inputs here.
                run = tuple(value + 0.0 if isinstance(value, Var) else value for value in run)
            if fusion:
                previous = [value for place, inside in places for value in fusion.previous(place, 1, inside)]
                run = tuple(fusion.apply_all(run, biases, across, previous))
            self._store_run(run, places)

    def _store_run(self, run: tuple[Value, ...], places: list[tuple[Pointer, Value]]) -> None:
        tensor = self._output.tensor
        words = pack_words(run, tensor.dtype)
        elements = [half for word in words for half in unpack(word, tensor.dtype)] if len(words) < len(run) else words
        if len(run) > 1 and tensor.alignment >= len(run) * tensor.dtype.size:
            start, whole = places[0][0], places[-1][1]
            start.store(*words, when=whole)
            places = [] if tensor.role == "scratch" else [(place, inside & ~whole) for place, inside in places[:-1]]
        for (place, inside), element in zip(places, elements, strict=False):
            place.store(element, when=inside)

    def finish(self) -> None:
        """Nothing is in flight."""
