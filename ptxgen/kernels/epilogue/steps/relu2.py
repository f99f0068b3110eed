"""The square of ReLU."""

from typing import TYPE_CHECKING

from ptxgen.builder import Builder, Value
from ptxgen.kernels.epilogue.activation import Pointwise
from ptxgen.kernels.epilogue.steps.relu import Relu

if TYPE_CHECKING:
    from ptxgen.plan.arrays import Array


class Relu2(Pointwise):
    name, cost = "relu2", 2

    @staticmethod
    def forward(b: Builder, x: Value) -> Value:
        positive = Relu.forward(b, x)
        return positive * positive

    @staticmethod
    def backward(b: Builder, x: Value, gradient: Value) -> Value:
        return b.select(x <= 0.0, 0.0, gradient * x * 2.0)

    @classmethod
    def in_numpy(cls, x: "Array") -> "Array":
        import numpy as np

        return np.asarray(np.maximum(x, 0) ** 2)

    def error_gain(self, peak: float) -> float:
        """Squaring doubles a relative error."""
        return 2.0
