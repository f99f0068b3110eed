"""`max(x, 0)`."""

from typing import TYPE_CHECKING

from ptxgen.builder import Builder, Value
from ptxgen.dtypes import f32
from ptxgen.kernels.epilogue.activation import Pointwise

if TYPE_CHECKING:
    from ptxgen.plan.arrays import Array


class Relu(Pointwise):
    name = "relu"

    @staticmethod
    def forward(b: Builder, x: Value) -> Value:
        return b.compute(f32, "max.NaN.f32", x, 0.0) if b.target.has("max.NaN") else b.select(x < 0.0, 0.0, x)

    @staticmethod
    def backward(b: Builder, x: Value, gradient: Value) -> Value:
        """As in PyTorch, the derivative is 0 at 0 and 1 at a NaN."""
        return b.select(x <= 0.0, 0.0, gradient)

    @classmethod
    def in_numpy(cls, x: "Array") -> "Array":
        import numpy as np

        return np.asarray(np.maximum(x, 0))
