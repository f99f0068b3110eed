"""Loading `mma.sync` operand fragments from a tile in shared memory."""

from collections.abc import Sequence

from ptxgen.builder import Builder, Pointer, Value, Var, warp
from ptxgen.kernels.tiles.operand_copy import OperandTile
from ptxgen.kernels.tiles.shared_tile import Cursor, Offset

# A register of a fragment holds one block of 8 rows of a, or columns of b, by 16 bytes of k.
BLOCK = 8


class FragmentLoader:
    """Loads a warp's blocks for one slice of 32 bytes of k.

    `outers` are the blocks' first rows or columns, counted from the warp's `first`, and those of a pair lie side by
    side. Registers come in `mma` order: for a, both blocks of a pair and then their second halves of k; for b, both
    halves of one block.
    """

    def __init__(self, b: Builder, tile: OperandTile, start: Pointer, first: Value, outers: Sequence[int]) -> None:
        self._b, self._tile = b, tile
        self._slice = warp.mma_k(tile.tensor.dtype)
        self._pairs_first = tile.k_axis == 2
        self._by_word = tile.tensor.dtype.size == 4 and not tile.k_major
        self.words = 2 * len(outers)

        half = self._slice // 2
        if self._pairs_first:
            self._blocks = [(outer + down, k) for outer in outers[::2] for k in (0, half) for down in (0, BLOCK)]
        else:
            self._blocks = [(outer, k) for outer in outers for k in (0, half)]

        lane = b.thread.x % warp.SIZE
        if self._by_word:
            outer, k = first + lane // 4, lane % 4
        else:
            # Lane 8j + r points at row r of the j-th block of four. Loads of two blocks ignore the upper lanes.
            odd, upper = lane // 8 % 2, lane // 16
            second_block, second_half = (odd, upper) if self._pairs_first else (upper, odd)
            outer, k = first + second_block * BLOCK, second_half * half
            outer, k = (outer + lane % 8, k) if tile.k_major else (outer, k + lane % 8)
        offsets = [offset for index in range(tile.depth // self._slice) for _, offset in self._loads(index)]
        self.cursor = Cursor(tile.shared, start, *((outer, k) if tile.k_major else (k, outer)), offsets)

    def load(self, cursor: Cursor, index: int, registers: Sequence[Var]) -> None:
        """Fill `registers` with slice `index`, through a shifted `self.cursor`."""
        for words, offset in self._loads(index):
            if self._by_word:
                self._b.emit("ld.shared.b32", registers[words.start], cursor[offset].operand)
            else:
                warp.load_matrices(registers[words], cursor[offset], transposed=not self._tile.k_major)

    def _loads(self, index: int) -> list[tuple[slice, Offset]]:
        count = 1 if self._by_word else 4
        found = []
        for word in range(0, self.words, count):
            outer, k = self._blocks[word]
            k += index * self._slice
            found.append((slice(word, word + count), (outer, k) if self._tile.k_major else (k, outer)))
        return found
