"""A tile of results held in registers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ptxgen.builder import Value
from ptxgen.kernels.tiles.shared_tile import Offset


@dataclass(frozen=True, eq=False)
class Fragment:
    """A thread's f32 accumulators, and the coordinates in the block's tile that they hold.

    `runs[down, across]` are neighbours in row `row + down`, from column `column + across`. Each band of `band` rows
    is spread over all the threads: `row + down` lies in the same band as `down`.
    """

    rows: int
    columns: int
    band: int
    row: Value
    column: Value
    runs: dict[Offset, tuple[Value, ...]]

    @classmethod
    def single(cls, rows: int, columns: int, row: Value, column: Value, halves: Sequence[Value]) -> "Fragment":
        """Of a thread with one element of the output, and so with one accumulator in each half of b."""
        runs: dict[Offset, tuple[Value, ...]] = {(0, half * columns): (each,) for half, each in enumerate(halves)}
        return cls(rows, columns * len(halves), rows, row, column, runs)

    @property
    def row_offsets(self) -> list[int]:
        return sorted({down for down, _ in self.runs})

    @property
    def column_offsets(self) -> list[int]:
        return sorted({across + index for (_, across), run in self.runs.items() for index in range(len(run))})

    def split(self, halves: int) -> list["Fragment"]:
        """Equal shares of the columns, each counted from 0. A gated GEMM has its gate and its up projection."""
        width = self.columns // halves
        shares: list[dict[Offset, tuple[Value, ...]]] = [{} for _ in range(halves)]
        for (down, across), run in self.runs.items():
            shares[across // width][down, across % width] = run
        return [replace(self, columns=width, runs=runs) for runs in shares]
