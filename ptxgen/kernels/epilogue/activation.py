"""The steps that the key `activation` chooses among. They compute in f32, and pass a NaN on."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

from ptxgen.builder import Builder, Value
from ptxgen.dtypes import f32
from ptxgen.kernels.epilogue.step import Step

if TYPE_CHECKING:
    from ptxgen.plan.arrays import Array

LOG2_E = math.log2(math.e)
_SATURATED = 100.0  # beyond it, a sigmoid is 0 or 1 in f32
_STEEPEST = 1.2  # above the slope of SiLU and of either GELU


class Activation(Step):
    """`xs` has one value for each of its `halves`."""

    key, order = "activation", 50
    name: ClassVar[str]
    synonyms: ClassVar[tuple[str, ...]] = ()

    def formula(self, operand: str) -> str:
        return f"{self.name}({operand})"

    @classmethod
    def activate(cls, b: Builder, xs: Sequence[Value]) -> Value:
        raise NotImplementedError

    @classmethod
    def gradients(cls, b: Builder, xs: Sequence[Value], gradient: Value) -> list[Value]:
        """Of each of `xs`, from that of the result."""
        raise NotImplementedError

    @classmethod
    def in_numpy(cls, x: "Array") -> "Array":
        raise NotImplementedError

    def reference(self, x: "Array", inputs: Mapping[str, "Array"]) -> "Array":
        return self.in_numpy(x)


class Pointwise(Activation):
    """A function of one element."""

    @staticmethod
    def forward(b: Builder, x: Value) -> Value:
        raise NotImplementedError

    @staticmethod
    def backward(b: Builder, x: Value, gradient: Value) -> Value:
        """The gradient times the derivative at x."""
        raise NotImplementedError

    @classmethod
    def activate(cls, b: Builder, xs: Sequence[Value]) -> Value:
        return cls.forward(b, *xs)

    @classmethod
    def gradients(cls, b: Builder, xs: Sequence[Value], gradient: Value) -> list[Value]:
        return [cls.backward(b, xs[0], gradient)]


class Gated(Activation):
    """`function(gate) * up`, where the gate is the first half of the columns and the up projection the second."""

    halves = 2
    function: ClassVar[type[Pointwise]]

    def __init_subclass__(cls) -> None:
        cls.cost = (cls.function.cost + 1) / 2
        cls.note = f"{cls.name}([gate, up]) is {cls.function.name}(gate) * up, with n / 2 columns"

    @classmethod
    def activate(cls, b: Builder, xs: Sequence[Value]) -> Value:
        gate, up = xs
        return cls.function.forward(b, gate) * up

    @classmethod
    def gradients(cls, b: Builder, xs: Sequence[Value], gradient: Value) -> list[Value]:
        gate, up = xs
        return [cls.function.backward(b, gate, gradient) * up, gradient * cls.function.forward(b, gate)]

    @classmethod
    def in_numpy(cls, x: "Array") -> "Array":
        half = x.shape[-1] // 2
        result: Array = cls.function.in_numpy(x[..., :half]) * x[..., half:]
        return result

    def error_gain(self, peak: float) -> float:
        """Where one factor is near zero, its error is multiplied by the other. Elsewhere the relative errors add."""
        return _STEEPEST * peak + 2


def sigmoid(b: Builder, exponent: Value) -> Value:
    """`1 / (1 + 2^exponent)`. An overflow gives a reciprocal of zero, which is the right limit."""
    return b.compute(f32, "rcp.approx.ftz.f32", b.compute(f32, "ex2.approx.ftz.f32", exponent) + 1.0)


def sigmoid_product_slope(b: Builder, sigma: Value, growth: Value) -> Value:
    """The derivative of `x * sigma`, where `sigma` is `sigmoid(u(x))` and `growth` is `x * u'(x)`."""
    return sigma * b.fma(b.fma(sigma, -1.0, 1.0), growth, 1.0)


def clamped(x: Value) -> Value:
    """For a factor of a saturated sigmoid's zero slope, which must not overflow."""
    return x.max(-_SATURATED).min(_SATURATED)
