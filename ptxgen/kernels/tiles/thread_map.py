"""How a block's threads share out a tile to move it."""

import math
from dataclasses import dataclass

from ptxgen.builder import Value
from ptxgen.kernels.tiles.shared_tile import Offset


@dataclass(frozen=True)
class ThreadMap:
    """Neighbouring threads take neighbouring vectors of a row, `lanes` of them; the block sweeps the tile in passes."""

    rows: int
    columns: int
    vector: int  # elements in one access
    threads: int
    lanes: int

    @classmethod
    def widest(cls, rows: int, columns: int, vector: int, threads: int, most_lanes: int | None = None) -> "ThreadMap":
        lanes = math.gcd(columns // vector, threads, most_lanes or 1024)
        return cls(rows, columns, vector, threads, lanes)

    @property
    def rows_per_pass(self) -> int:
        return self.threads // self.lanes

    @property
    def row_offsets(self) -> range:
        return range(0, self.rows, self.rows_per_pass)

    @property
    def column_offsets(self) -> range:
        return range(0, self.columns, self.lanes * self.vector)

    @property
    def offsets(self) -> list[Offset]:
        return [(down, across) for down in self.row_offsets for across in self.column_offsets]

    def position(self, thread: Value) -> tuple[Value, Value]:
        return thread // self.lanes, thread % self.lanes * self.vector

    def takes_part(self, row: Value, down: int) -> Value | None:
        """Whether the thread at `row` has work in the pass at `down`; None when all have."""
        return row < self.rows - down if down + self.rows_per_pass > self.rows else None
