"""`x * sigmoid(x)`."""

from typing import TYPE_CHECKING

from ptxgen.builder import Builder, Value
from ptxgen.kernels.epilogue.activation import LOG2_E, Pointwise, clamped, sigmoid, sigmoid_product_slope

if TYPE_CHECKING:
    from ptxgen.plan.arrays import Array


class Silu(Pointwise):
    name, synonyms, cost = "silu", ("swish",), 16

    @staticmethod
    def forward(b: Builder, x: Value) -> Value:
        return x * sigmoid(b, x * -LOG2_E)

    @staticmethod
    def backward(b: Builder, x: Value, gradient: Value) -> Value:
        return gradient * sigmoid_product_slope(b, sigmoid(b, x * -LOG2_E), clamped(x))

    @classmethod
    def in_numpy(cls, x: "Array") -> "Array":
        import numpy as np

        return np.asarray(0.5 * x * (1 + np.tanh(x / 2)))
