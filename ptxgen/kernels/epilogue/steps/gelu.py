"""GELU in its tanh form, computed as `x * sigmoid(2u)` because tanh.approx has too few bits for an f32 result."""

import math
from typing import TYPE_CHECKING

from ptxgen.builder import Builder, Value
from ptxgen.kernels.epilogue.activation import LOG2_E, Pointwise, clamped, sigmoid, sigmoid_product_slope

if TYPE_CHECKING:
    from ptxgen.plan.arrays import Array

_SCALE, _CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715


class Gelu(Pointwise):
    name, synonyms, cost = "gelu", ("gelu_tanh", "gelu_new", "gelu_pytorch_tanh"), 16

    @staticmethod
    def forward(b: Builder, x: Value) -> Value:
        return x * _sigma(b, x)

    @staticmethod
    def backward(b: Builder, x: Value, gradient: Value) -> Value:
        near = clamped(x)
        growth = near * b.fma(near * near, 3 * _SCALE * _CUBIC, _SCALE)
        return gradient * sigmoid_product_slope(b, _sigma(b, x), growth)

    @classmethod
    def in_numpy(cls, x: "Array") -> "Array":
        import numpy as np

        return np.asarray(0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))))


def _sigma(b: Builder, x: Value) -> Value:
    scale = -_SCALE * LOG2_E
    return sigmoid(b, x * b.fma(x * x, scale * _CUBIC, scale))
