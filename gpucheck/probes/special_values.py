"""Dot products that ask a tensor core about NaN, infinity, overflow, signed zeros and subnormals."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import ml_dtypes
import numpy as np

from ptxgen.builder import warp
from ptxgen.dtypes import DType, e4m3, tf32
from ptxgen.plan.arrays import Array, array_dtype

CONTROL = "control"  # its answers are exact on any GPU, so they show whether the probe's own layouts are right
_RANDOM = 48
_IGNORED_BY_TF32 = 13  # low bits


@dataclass(frozen=True)
class DotProduct:
    """`d = a . b + c`, in bits. Zeros fill the rest of k."""

    kind: str
    name: str
    a: Sequence[int]
    b: Sequence[int]
    c: int


class FloatFormat:
    def __init__(self, dtype: DType) -> None:
        self.dtype, self.storage = dtype, np.dtype(f"u{dtype.size}")
        self._array, self._unit = array_dtype(dtype), 1 << _IGNORED_BY_TF32 * (dtype == tf32)
        info = ml_dtypes.finfo(self._array)  # type: ignore[no-untyped-call]
        self._fraction, self.sign = 1 << int(info.nmant), 1 << dtype.bits - 1
        self.largest = float(self.decode(self.bits(float(info.max)) // self._unit * self._unit))
        self.smallest, self.smallest_normal = float(self.decode(self._unit)), float(info.smallest_normal)

    def bits(self, value: float) -> int:
        with np.errstate(over="ignore"):
            return int(np.array(value).astype(self._array).view(self.storage))

    def decode(self, bits: int | Array) -> Array:
        return np.asarray(bits, self.storage).view(self._array).astype(np.float64)

    def holds(self, value: float) -> bool:
        return bool(self.decode(self.bits(value)) == value) and self.bits(value) % self._unit == 0

    def factors(self, value: float) -> tuple[int, int] | None:
        """Two numbers of about the same size with that product, if there are any."""
        power = 2.0 ** (math.frexp(value)[1] // 2)
        found = next((each for each in (power, power / 2) if self.holds(each) and self.holds(value / each)), None)
        return None if found is None else (self.bits(value / found), self.bits(found))

    def specials(self) -> dict[str, int]:
        named = {"0": 0, "1": self.bits(1), "max": self.bits(self.largest), "NaN": self.sign - 1}
        named |= {"min subnormal": self._unit, "max subnormal": self._fraction - self._unit}
        named["min normal"] = self._fraction
        if self.dtype != e4m3:  # which has no infinity and one NaN
            named["inf"] = infinity = self.bits(math.inf)
            named |= {"quiet NaN": infinity | self._fraction // 2, "signalling NaN": infinity | self._unit}
        if self.dtype == tf32:
            low = self._unit - 1
            named |= {"low-bit NaN": named["inf"] | 1, "low-bit subnormal": low, "low-bit 1": named["1"] | low}
        return named | {f"-{name}": bits | self.sign for name, bits in named.items()}


def cases(operands: FloatFormat, accumulator: FloatFormat) -> list[DotProduct]:
    k, random = warp.mma_k(operands.dtype), np.random.default_rng(0)
    found = list(_special_operands(operands, accumulator, k))
    found += [*_overflows(operands, accumulator, k), *_subnormal_sums(operands, accumulator, k, random)]
    for index in range(16):
        a, b = ([operands.bits(each) for each in random.integers(-3, 4, k).astype(float)] for _ in range(2))
        found.append(DotProduct(CONTROL, f"small integers {index}", a, b, accumulator.bits(index + 1.0)))
    return found


def _special_operands(operands: FloatFormat, accumulator: FloatFormat, k: int) -> Iterator[DotProduct]:
    named, one = operands.specials(), operands.bits(1)
    for left, right in product(named, (name for name in named if not name.startswith("-"))):
        yield DotProduct(_kind(left, right), f"{left} * {right}", [named[left]], [named[right]], 0)
    for (name, c), term in product(accumulator.specials().items(), ("0", "1", "min subnormal", "inf", "-inf", "NaN")):
        if term in named:
            yield DotProduct(_kind(name, term), f"{term} * 1 + c of {name}", [named[term]], [one], c)
    pairs = [("inf", "-inf"), ("inf", "inf"), ("NaN", "-NaN"), ("quiet NaN", "-signalling NaN"), ("1", "-1")]
    for (first, second), gap in product(pairs, (0, k - 2)):
        if first in named:
            a = [named[first], *[0] * gap, named[second]]
            kind = "signed zero" if first == "1" else _kind(first, second)
            yield DotProduct(kind, f"{first} + {second} at k={gap + 1}", a, [one] * len(a), 0)
    for left, right, zero in product(("0", "-0"), ("1", "-1", "-0"), ("0", "-0")):
        name = f"every {left} * {right} + c of {zero}"
        yield DotProduct("signed zero", name, [named[left]] * k, [named[right]] * k, accumulator.specials()[zero])
    for sign in (1, -1):
        yield DotProduct(
            "signed zero", f"{sign} * 1 + c of {-sign}", [operands.bits(sign)], [one], accumulator.bits(-sign)
        )


def _kind(*names: str) -> str:
    words = {"NaN": "NaN", "inf": "infinity", "subnormal": "subnormal", "min": "subnormal", "max": "overflow"}
    words["low-bit"] = "low bits"
    return next((kind for word, kind in words.items() if any(word in name for name in names)), "signed zero")


def _overflows(operands: FloatFormat, accumulator: FloatFormat, k: int) -> Iterator[DotProduct]:
    most, sign = operands.bits(operands.largest), operands.sign
    yield DotProduct("overflow", "every max * max", [most] * k, [most] * k, 0)
    for gap, c in product((0, 1, k - 2), (0, 1)):
        a = [most, *[0] * gap, most | sign]
        yield DotProduct(
            "overflow", f"max * max, less the same at k={gap + 1}, + c of {c}", a, [most] * len(a), accumulator.bits(c)
        )
    top = 2.0 ** math.frexp(accumulator.largest)[1]  # the first power of two that the accumulator cannot hold
    ulp = top - accumulator.largest
    for amount, side in product((ulp / 4, ulp / 2, 0.75 * ulp, ulp, 2 * ulp, top / 2, top), (1, -1)):
        if factors := operands.factors(side * amount):
            (a0, b0), c = factors, accumulator.bits(side * accumulator.largest)
            name = f"{(side * amount).hex()} + c of {side} * max"
            yield DotProduct("overflow", name, [a0], [b0], c)
            yield DotProduct("overflow", f"{name}, then cancelled", [a0, *[0] * (k - 2), a0 ^ sign], [b0] * k, c)
            yield DotProduct(
                "overflow", f"{(side * amount).hex()} + c of {-side} * max", [a0], [b0], c ^ accumulator.sign
            )


def _subnormal_sums(
    operands: FloatFormat, accumulator: FloatFormat, k: int, random: np.random.Generator
) -> Iterator[DotProduct]:
    amounts = [accumulator.smallest * each for each in (2**-12, 2**-8, 1 / 32, 1 / 8, 0.25, 0.5, 0.75, 1, 1.5, 2.5)]
    for amount, side in product((*amounts, accumulator.smallest_normal / 2), (1, -1)):
        if factors := operands.factors(side * amount):
            (a0, b0), name = factors, (side * amount).hex()
            yield DotProduct("subnormal", f"every {name}", [a0] * k, [b0] * k, 0)
            for c in ("0", "-0", "min subnormal", "min normal"):
                yield DotProduct("subnormal", f"{name} + c of {c}", [a0], [b0], accumulator.specials()[c])
    # Products that lie either side of the accumulator's subnormals, or as near as the operands reach.
    for index, power in enumerate(
        np.linspace(math.log2(accumulator.smallest), math.log2(accumulator.smallest_normal), _RANDOM)
    ):
        scale = max(2 ** (power / 2), 4 * operands.smallest)
        a, b = ([operands.bits(each) for each in random.uniform(-scale, scale, k)] for _ in range(2))
        yield DotProduct(
            "subnormal", f"random {index}", a, b, accumulator.bits(index % 2 * random.uniform(-1, 1) * 2**power)
        )
