"""A tile of results held in registers."""

from dataclasses import dataclass

from ptxgen.builder import Value
from ptxgen.kernels.tiles.shared_tile import Offset


@dataclass(frozen=True, eq=False)
class Fragment:
    """A thread's f32 sums, and the coordinates in the block's tile that they hold.

    `runs[down, across]` are neighbours in row `row + down`, from column `column + across`. Each band of `band` rows
    is spread over all the threads: `row + down` lies in the same band as `down`.
    """

    rows: int
    columns: int
    band: int
    row: Value
    column: Value
    runs: dict[Offset, tuple[Value, ...]]

    @property
    def row_offsets(self) -> list[int]:
        return sorted({down for down, _ in self.runs})

    @property
    def column_offsets(self) -> list[int]:
        return sorted({across + index for (_, across), run in self.runs.items() for index in range(len(run))})
