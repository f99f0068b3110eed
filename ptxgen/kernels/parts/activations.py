"""Activations in f32. Each stays finite for any finite input, and passes a NaN on."""

import math

from ptxgen.builder import Builder, Value
from ptxgen.dtypes import f32

_LOG2_E = math.log2(math.e)


def activate(b: Builder, name: str, x: Value) -> Value:
    if name == "relu":
        return b.compute(f32, "max.NaN.f32", x, 0.0) if b.target.has("max.NaN") else b.select(x < 0.0, 0.0, x)
    if name == "silu":
        return _gated(b, x, x * -_LOG2_E)
    if name == "gelu":
        # The tanh form, as x * sigmoid(2u): tanh.approx has too few bits for an f32 result.
        scale = -2 * math.sqrt(2 / math.pi) * _LOG2_E
        return _gated(b, x, x * b.fma(x * x, scale * 0.044715, scale))
    return x


def _gated(b: Builder, x: Value, exponent: Value) -> Value:
    """`x / (1 + 2^exponent)`. An overflow gives a reciprocal of zero, which is the right limit."""
    return x * b.compute(f32, "rcp.approx.ftz.f32", b.compute(f32, "ex2.approx.ftz.f32", exponent) + 1.0)
