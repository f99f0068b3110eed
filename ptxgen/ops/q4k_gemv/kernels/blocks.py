"""A lane's quarter of a Q4_K block.

The 128 bytes of values are eight chunks of 16. Of a row's four lanes, lane `t` takes the chunks `t` and `t + 4`, so
that each load reads 64 bytes in a row. That gives it four parts of 16 weights, each from another sub-block:

    part   chunk   nibbles   sub-block            weights of that sub-block
    0      t       low       2 * (t // 2)         from 16 * (t % 2)
    1      t       high      2 * (t // 2) + 1
    2      t + 4   low       2 * (t // 2) + 4
    3      t + 4   high      2 * (t // 2) + 5
"""

from ptxgen.builder import Builder, Pointer, Value, Var
from ptxgen.builder.values import unpack
from ptxgen.dtypes import f16, f32, u32
from ptxgen.ops.q4k_gemv.op import HEADER_BYTES

QUARTER = 64  # weights
PAIR_OF_SCALES = 0x003F003F
_FIRST_UNDER_MASK = 0xE4  # the truth table of `a & c | b & ~c`


class Quarter:
    """Registers that hold one block of a row after another."""

    def __init__(self, b: Builder) -> None:
        self.header, *self.chunks = ([Var(b.code, u32) for _ in range(4)] for _ in range(3))

    def load(self, block: Pointer, own: Pointer, when: Value | None) -> None:
        """`own` is `16 * t` bytes past `block`."""
        places = block, own + HEADER_BYTES, own + HEADER_BYTES + 64
        for place, words in zip(places, (self.header, *self.chunks), strict=True):
            place.stream_into(words, when)

    def factors(self) -> tuple[Value, Value]:
        """d and dmin. In f32 even a subnormal one keeps all its bits through a product."""
        d, dmin = unpack(self.header[0], f16)
        return d.to(f32), dmin.to(f32)

    def scales(self, b: Builder, selector: Value) -> tuple[Value, Value]:
        """A word for each chunk. The low six bits of its bytes: a part's scale and minimum, then the next part's."""
        _, scales, minima, nibbles = self.header
        early, late = permute(b, scales, minima, selector), permute(b, nibbles, nibbles >> 4, selector)
        return early, b.compute(u32, "lop3.b32", late, early >> 2, 0x0F0F0F0F, _FIRST_UNDER_MASK)


def scale_selector(b: Builder, t: Value) -> Value:
    """GatherIndices the byte `2 * (t // 2)` of each of two words, and then the next of each."""
    return b.select(t < 2, 0x5140, 0x7362, u32)


def permute(b: Builder, low: Value, high: Value | int, selector: Value | int) -> Value:
    """Each nibble of `selector` names one of the eight bytes."""
    return b.compute(u32, "prmt.b32", low, high, selector)
