"""What `mma`, `wmma` and `wgmma` share: fragments, exact products, and a sum that is truncated, not rounded.

Fragments are made of blocks of 8 rows, taken down a tile first and then across. Lane `4g + q` holds row `g` of each:
of an operand, the `q`-th of four words along k; of the accumulators, columns `2q` and `2q + 1` of eight.

Hardware also drops low bits of the addends as it aligns them, so its last bits may differ. Truncating here gives the
same bias, which is what dominates the error of a long sum.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from ptxgen.dtypes import b32
from ptxgen.emulator.decoding import Site
from ptxgen.emulator.instructions.elementwise import taint_or_zeros
from ptxgen.emulator.rounding import FORMATS
from ptxgen.emulator.wave import Wave
from ptxgen.plan.arrays import Array
from ptxgen.ptx import ir

ELEMENT_SIZES = {"tf32": 4, "f16": 2, "bf16": 2, "e4m3": 1, "e5m2": 1, "s8": 1, "u8": 1}
_FAMILIES = [({"tf32"}, {"f32"}), ({"bf16"}, {"f32"}), ({"f16"}, {"f32", "f16"})]
_FAMILIES += [({"e4m3", "e5m2"}, {"f32", "f16"}), ({"s8", "u8"}, {"s32"})]
_SUM_TYPES = {"f32": np.float32, "f16": np.float16, "s32": np.int32}
F32_BITS, _F64_BITS = 24, 53  # of the significand


def can_multiply(accumulators: str, a: str, b: str) -> bool:
    return any({a, b} <= operands and accumulators in results for operands, results in _FAMILIES)


@cache
def _table(kind: str) -> Array:
    codes = np.arange(256 ** ELEMENT_SIZES[kind], dtype=f"u{ELEMENT_SIZES[kind]}")
    return FORMATS[kind].decode(codes) if kind in FORMATS else codes.view("i1" if kind == "s8" else "u1").astype(float)


def element_values(packed: Array, kind: str) -> Array:
    """The elements packed along the last axis, as float64."""
    packed = np.ascontiguousarray(packed)
    if kind == "tf32":
        return np.asarray((packed.view(np.uint32) & 0xFFFFE000).view(np.float32).astype(np.float64))
    return _table(kind).take(packed.view(f"u{ELEMENT_SIZES[kind]}"))


def fragment_words(registers: Sequence[Array], rows: int) -> Array:
    """An operand as [warp, row of a or column of b, word of k]."""
    down = rows // 8
    across = len(registers) // down
    return np.array(registers).reshape(across, down, -1, 8, 4).transpose(2, 1, 3, 0, 4).reshape(-1, rows, 4 * across)


class Accumulators:
    """An instruction's accumulators, which fill `blocks` blocks of 8 by 8. f16 ones are two to a register."""

    def __init__(
        self, site: Site, kind: str, d: ir.Operand, c: ir.Operand, blocks: int, saturates: bool = False
    ) -> None:
        count = blocks if kind == "f16" else 2 * blocks
        self.results = [site.destination(each, 32) for each in site.vector(d, count)]
        self._sources = [site.source(each, b32) for each in site.vector(c, count)]
        self._type, self._saturates = np.dtype(_SUM_TYPES[kind]), saturates

    def add(
        self, wave: Wave, products: Array, spoiled: Array | None, keep: Array | None = None, bits: int = F32_BITS
    ) -> None:
        """Add float64 [warp, row, column] products to the accumulators, or to zero in lanes where `keep` is false.

        An f32 accumulator keeps its leading `bits` bits.
        """
        wave.note_effect(wave.active.ids)
        before = np.array([wave.registers[slot] for slot in self._sources])
        taint = (
            None
            if spoiled is None
            else self._by_register(spoiled).reshape(len(before), before.shape[1], -1).max(axis=2)
        )
        if wave.tainted(self._sources) is not None:
            old = np.array([taint_or_zeros(wave, slot) != 0 for slot in self._sources]) & (
                True if keep is None else keep
            )
            taint = old if taint is None else taint | old
        total = (before if keep is None else before * keep).view(self._type).astype(np.float64)
        arranged = self._by_register(products)
        total.reshape(arranged.shape)[...] += arranged
        for index, values in enumerate(self._rounded(total, bits).view(np.uint32)):
            tainted = taint[index] if taint is not None and wave.active.pick(taint[index]).any() else None
            wave.write(self.results[index], values, tainted)

    def _by_register(self, tile: Array) -> Array:
        """With its axes in the order of registers, lanes and a register's halves."""
        blocks = tile.reshape(len(tile), tile.shape[1] // 8, 8, tile.shape[2] // 8, 4, 2)
        return blocks.transpose((3, 1, 0, 2, 4, 5) if self._type.itemsize == 2 else (3, 1, 5, 0, 2, 4))

    def _rounded(self, total: Array, bits: int) -> Array:
        if self._type == np.int32:
            total = (np.clip(total, -(2**31), 2**31 - 1) if self._saturates else total).astype(np.int64)
        elif self._type == np.float32:
            total.view(np.int64)[...] &= -1 << _F64_BITS - bits
        return total.astype(self._type)
