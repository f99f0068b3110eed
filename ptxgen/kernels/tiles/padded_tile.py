"""Tiles in shared memory that avoid bank conflicts by gaps, not by a swizzle, so that addresses differ by constants."""

from dataclasses import dataclass

from ptxgen.kernels.tiles.shared_tile import BANK_ROW, Index, SharedTile


@dataclass(frozen=True)
class PaddedTile(SharedTile):
    """Row-major, with `gap` bytes after every `group` rows."""

    gap: int = 0
    group: int = 1

    @property
    def size(self) -> int:
        return self.row_start(self.rows)

    @property
    def panel_width(self) -> int:
        """From one row to the next, in bytes, if each row is a group."""
        return self.columns * self.element_size + self.gap

    def row_start(self, row: Index) -> Index:
        before = row * (self.columns * self.element_size)
        return before + row // self.group * self.gap if self.gap else before

    def offset(self, row: Index, column: Index) -> Index:
        return self.row_start(row) + column * self.element_size


def skewed(rows: int, columns: int, element_size: int, access: int) -> PaddedTile:
    """For lanes that read `access` bytes each down a column: every row of banks starts one access later."""
    return PaddedTile(rows, columns, element_size, gap=access, group=max(1, BANK_ROW // (columns * element_size)))
