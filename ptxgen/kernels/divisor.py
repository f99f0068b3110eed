"""Dividing by a size that the host knows."""

from ptxgen.builder import Builder, Value
from ptxgen.dtypes import u32
from ptxgen.plan import Dim, maximum


class Divisor:
    """A run-time divisor with a reciprocal from the host: five instructions, where `div` takes some twenty-five."""

    def __init__(self, b: Builder, value: Value, reciprocal: Value) -> None:
        self._b, self._value, self._reciprocal = b, value, reciprocal

    @classmethod
    def of(cls, b: Builder, dim: Dim, name: str) -> "Divisor":
        return cls(b, b.size(dim, name), b.size((2**32 - 1) // maximum(dim, 1), f"{name}_reciprocal"))

    def unless(self, condition: Value, other: "Divisor") -> "Divisor":
        select = self._b.select
        value = select(condition, other._value, self._value)
        return Divisor(self._b, value, select(condition, other._reciprocal, self._reciprocal))

    def divide(self, number: Value) -> tuple[Value, Value]:
        """The quotient and the remainder. The first guess is at most one too low."""
        b = self._b
        guess = b.compute(u32, "mul.hi.u32", number, self._reciprocal)
        rest = number - guess * self._value
        low = rest >= self._value
        return b.select(low, guess + 1, guess), b.select(low, rest - self._value, rest)
