"""A wgmma operand laid out as the kernels' usually are: k along rows of 128 bytes, with the 128-byte swizzle."""

from ptxgen.builder import Builder, Pointer, Value, tma
from ptxgen.dtypes import u32, u64

ROW, CHUNK = 128, 16  # bytes
_LEADING, _HIGH_WORD = 1 << 16, tma.SWIZZLE_PERIOD // CHUNK | 1 << 30


def descriptor(b: Builder, start: Pointer) -> Value:
    low = (start.base + start.offset & 0x3FFFF) // CHUNK + _LEADING
    return b.compute(u64, "mov.b64", [low, b.constant(u32, _HIGH_WORD)])


def chunk(start: Pointer, row: Value, index: int) -> Pointer:
    return start + (row * ROW + (row % 8 ^ index) * CHUNK)
