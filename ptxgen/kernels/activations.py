"""Activations in f32, each beside its derivative. Both stay finite for any finite input. A NaN is passed on."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ptxgen.builder import Builder, Value
from ptxgen.dtypes import f32

_LOG2_E = math.log2(math.e)
_GELU_SCALE, _GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715
_SATURATED = 100.0  # beyond it, a sigmoid is 0 or 1 in f32


class Activation(NamedTuple):
    forward: Callable[[Builder, Value], Value]
    backward: Callable[[Builder, Value, Value], Value]  # of x and a gradient: the gradient times the derivative at x


def _relu(b: Builder, x: Value) -> Value:
    return b.compute(f32, "max.NaN.f32", x, 0.0) if b.target.has("max.NaN") else b.select(x < 0.0, 0.0, x)


def _relu_backward(b: Builder, x: Value, gradient: Value) -> Value:
    """As in PyTorch, the derivative is 0 at 0 and 1 at a NaN."""
    return b.select(x <= 0.0, 0.0, gradient)


def _silu(b: Builder, x: Value) -> Value:
    return x * _sigmoid(b, x * -_LOG2_E)


def _silu_backward(b: Builder, x: Value, gradient: Value) -> Value:
    return gradient * _gated_derivative(b, _sigmoid(b, x * -_LOG2_E), _clamped(x))


def _gelu(b: Builder, x: Value) -> Value:
    return x * _gelu_gate(b, x)


def _gelu_backward(b: Builder, x: Value, gradient: Value) -> Value:
    near = _clamped(x)
    growth = near * b.fma(near * near, 3 * _GELU_SCALE * _GELU_CUBIC, _GELU_SCALE)
    return gradient * _gated_derivative(b, _gelu_gate(b, x), growth)


def _gelu_gate(b: Builder, x: Value) -> Value:
    """The tanh form, as sigmoid(2u): tanh.approx has too few bits for an f32 result."""
    scale = -_GELU_SCALE * _LOG2_E
    return _sigmoid(b, x * b.fma(x * x, scale * _GELU_CUBIC, scale))


FORMULAS = {
    "relu": Activation(_relu, _relu_backward),
    "silu": Activation(_silu, _silu_backward),
    "gelu": Activation(_gelu, _gelu_backward),
}


def activate(b: Builder, name: str, x: Value) -> Value:
    return x if name == "none" else FORMULAS[name].forward(b, x)


def _sigmoid(b: Builder, exponent: Value) -> Value:
    """`1 / (1 + 2^exponent)`. An overflow gives a reciprocal of zero, which is the right limit."""
    return b.compute(f32, "rcp.approx.ftz.f32", b.compute(f32, "ex2.approx.ftz.f32", exponent) + 1.0)


def _gated_derivative(b: Builder, gate: Value, growth: Value) -> Value:
    """Of `x * gate`, where the gate is `sigmoid(u(x))` and `growth` is `x * u'(x)`."""
    return gate * b.fma(b.fma(gate, -1.0, 1.0), growth, 1.0)


def _clamped(x: Value) -> Value:
    """For a factor of a saturated gate's zero slope, which must not overflow."""
    return x.max(-_SATURATED).min(_SATURATED)
