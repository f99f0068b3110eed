"""Q4_K blocks in plain f32 arithmetic.

A nibble masked in place is already an f32: the subnormal `value * 2^(shift - 149)`. So a weight costs one mask and one
FMA. The cache makes up for the exponent: it holds x over a power of two near its largest element, times
`2^(120 - shift)`. All these factors are exact, and no activation is too large or too small for them.
"""

from collections.abc import Sequence
from functools import reduce

from ptxgen.builder import Pointer, Value, Var, warp
from ptxgen.builder.values import unpack
from ptxgen.dtypes import f16, f32, u32
from ptxgen.ops.q4k_gemv.kernels.blocks import PAIR_OF_SCALES, Quarter, permute
from ptxgen.ops.q4k_gemv.kernels.config import Q4kConfig
from ptxgen.ops.q4k_gemv.kernels.product import Product
from ptxgen.ops.q4k_gemv.op import BLOCK, Q4kGemv
from ptxgen.plan import ceil_div
from ptxgen.ptx.targets import Target

_GAIN = 120
_UNIT = 2.0 ** (149 - _GAIN + 24)  # a scale is read as an f16 subnormal
_SUM_GAIN = 2.0 ** (149 - 8) / _UNIT  # and a minimum as an f32 one, masked in a word's second byte
# One block of one row of x in the cache: four values for each [word, part, t], and then for each t the sums of two
# sub-blocks and, twice, the power of two.
_SUMS, _RECORD = 1024, 1088
_PART = 16  # weights
_EXPONENT, _ONE = 0x7F800000, 0x3F800000


def _shift(word: int, byte: int) -> int:
    """Where a byte lies when it is masked. Top bytes would reach into the exponent, so they move down in pairs."""
    return 8 * (word % 2 if byte == 3 else byte)


def _pitch(config: Q4kConfig) -> int:
    """A warp fills two records at a time."""
    return ceil_div(config.piece, 2) * 2 * _RECORD


class FmaProduct(Product):
    columns = (1, 2, 4, 8)
    cached, record = f32, _RECORD

    @staticmethod
    def check_op(op: Q4kGemv, target: Target) -> None:
        """It takes any."""

    @staticmethod
    def cache_bytes(config: Q4kConfig) -> int:
        return config.columns * _pitch(config)

    @staticmethod
    def sums(columns: int) -> int:
        return columns

    @staticmethod
    def results(columns: int) -> int:
        return ceil_div(columns, 4)

    @staticmethod
    def registers(columns: int, strips: int) -> int:
        return 44 + 8 * columns + strips * (15 + 4 * columns)

    @staticmethod
    def instructions(columns: int, strips: int) -> int:
        return 4 + 17 * columns + strips * (90 + 74 * columns)

    @staticmethod
    def mmas(columns: int) -> int:
        return 0

    def fill(self, rows: Sequence[Pointer], blocks: Value) -> None:
        """A lane takes one part of one quarter."""
        b, lane, dtype = self.b, self.lane, self.op.a_dtype
        high = lane >> 1 & 1
        t, part = lane >> 1 & 2 | lane & 1, lane >> 2 & 2 | high
        gains = {at: b.select(high == 0, 2.0 ** (_GAIN - at), 2.0 ** (_GAIN - at - 4), f32) for at in (0, 8, 16)}
        has_sum = high == t % 2
        with b.range(self.warp * 2, blocks, 2 * self.config.warp_count, name="fill") as pair:
            block = pair + lane // 16
            offset = b.mad(block.min(blocks - 1), BLOCK * dtype.size, lane % 16 * (_PART * dtype.size))
            loaded = [self._load_part(row + offset) for row in rows]
            for index, values in enumerate(loaded):
                record = self.cache + b.mad(block, _RECORD, t * 16) + index * _pitch(self.config)
                power = self._power_near_largest(values)
                inverse = (2 * _ONE - power).view(f32)
                values = [b.compute(f32, "mul.rn.f32", value, inverse) for value in values]
                chunks = record + part * 64
                for word in range(4):
                    four = (values[4 * word + byte] * gains[_shift(word, byte)] for byte in range(4))
                    (chunks + 256 * word).store(*four)
                total = reduce(Value.__add__, values)
                total = (total + warp.shuffle_xor(total, 1)) * _SUM_GAIN
                place = record + _SUMS + (part // 2 * 4 + b.select(has_sum, 0, 8, u32))
                place.store(b.select(has_sum, total, power.view(f32)))

    def first_read(self) -> Pointer:
        return self.cache + self.t * 16

    def multiply(self, quarters: Sequence[Quarter], x: Pointer, sums: Sequence[Sequence[Var]]) -> None:
        """Two lanes share each sub-block. One takes the whole of its minimum's term, and the other the next one's."""
        b = self.b
        records = [x + column * _pitch(self.config) for column in range(self.config.columns)]
        packed = [quarter.scales(b, self.selector + self.t % 2 * 0x10) for quarter in quarters]
        products = [[b.var(f32, 0.0) for _ in records] for _ in quarters]
        for part in range(4):
            chunk, high = divmod(part, 2)
            dots = [[b.var(f32, 0.0) for _ in records] for _ in quarters]
            for word in range(4):
                fours = [(record + 256 * word + 64 * part).load_vector(f32, 4) for record in records]
                for quarter, row in zip(quarters, dots, strict=True):
                    for byte, value in enumerate(self._nibbles(quarter.chunks[chunk], word, high)):
                        for dot, four in zip(row, fours, strict=True):
                            dot.set(b.fma(value, four[byte], dot))
            for words, totals, row in zip(packed, products, dots, strict=True):
                scale = unpack(words[chunk] & PAIR_OF_SCALES, f16)[high].to(f32)
                for total, dot in zip(totals, row, strict=True):
                    total.set(b.fma(dot, scale, total))

        summaries = [(record + _SUMS).load_vector(f32, 4) for record in records]
        for quarter, words, scaled, running in zip(quarters, packed, products, sums, strict=True):
            minima, (d, dmin) = [(word & 0x3F00).view(f32) for word in words], quarter.factors()
            for product, total, (first, second, power, _) in zip(scaled, running, summaries, strict=True):
                offset = b.fma(minima[1], second, minima[0] * first)
                total.set(b.fma(b.fma(product, d, offset * -dmin) * _UNIT, power, total))

    def finish(self, sums: Sequence[Var]) -> list[Value]:
        """A row's four lanes add up their quarters, and then each keeps one column in four."""
        totals: list[Value] = list(sums)
        for distance in (1, 2):
            totals = [total + warp.shuffle_xor(total, distance) for total in totals]
        kept = totals[::4]
        for column, total in enumerate(totals):
            if column % 4:
                kept[column // 4] = self.b.select(self.t == column % 4, total, kept[column // 4])
        return kept

    def column(self, result: Value) -> Value:
        return result * 4 + self.t

    def _load_part(self, start: Pointer) -> list[Value]:
        dtype = self.op.a_dtype
        vectors = ((start + offset).load_vector(dtype, 16 // dtype.size) for offset in range(0, _PART * dtype.size, 16))
        return [value.to(f32) for vector in vectors for value in vector]

    def _power_near_largest(self, values: Sequence[Value]) -> Value:
        """The bits of a power of two that has a normal inverse, the same for the 16 lanes of a block."""
        largest = reduce(Value.max, (self.b.compute(f32, "abs.f32", value) for value in values))
        for distance in (1, 2, 4, 8):
            largest = largest.max(warp.shuffle_xor(largest, distance))
        return largest.max(2.0**-126).min(2.0**126).view(u32) & _EXPONENT

    def _nibbles(self, words: Sequence[Value], word: int, high: int) -> list[Value]:
        sources = [words[word]] * 3 + [permute(self.b, words[word & 2], words[word | 1], 0x73)]
        return [(source & 15 << _shift(word, byte) + 4 * high).view(f32) for byte, source in enumerate(sources)]
