"""Elementary functions in f32. Each passes a NaN on, and gives the right limit at an infinity."""

import math
import struct

from ptxgen.builder.values import Value, compute, typed
from ptxgen.dtypes import f32

_LOG2_E = struct.unpack("f", struct.pack("f", math.log2(math.e)))[0]
_LOG2_E_REST = math.log2(math.e) - _LOG2_E
_EXP_RANGE = -110.0, 90.0  # beyond it the result is 0 or infinite
_TANH_SERIES = (-1382 / 155925, 62 / 2835, -17 / 315, 2 / 15, -1 / 3, 1.0)  # in x^2, from the highest power
_TANH_SERIES_BELOW = 0.3


def exp(x: Value) -> Value:
    """To a few units in the last place. The rounding of `x * log2(e)` is made up for, as it would grow with x."""
    low, high = _EXP_RANGE
    x = _select(_f32(x) < low, low, _select(x > high, high, x))
    power = compute(x.code, f32, "mul.rn.f32", x, x.like(_LOG2_E))  # rounded, whatever ptxas might fuse
    rest = _fma(x, _LOG2_E_REST, _fma(x, _LOG2_E, -power))
    return _approximate("ex2", power) * _fma(rest, math.log(2), 1.0)


def log(x: Value) -> Value:
    """The natural logarithm. Near 1 its error is absolute, about 2^-22."""
    return _approximate("lg2", x) * math.log(2)


def sqrt(x: Value) -> Value:
    return compute(x.code, f32, "sqrt.rn.f32", _f32(x))


def rsqrt(x: Value) -> Value:
    """`1 / sqrt(x)`, to 2 units in the last place."""
    return _approximate("rsqrt", x)


def tanh(x: Value) -> Value:
    """To about 2^-20 of the result. `tanh.approx` has only 11 bits."""
    square, series = _f32(x) * x, None
    for coefficient in _TANH_SERIES[1:]:
        series = _fma(square, _TANH_SERIES[0] if series is None else series, coefficient)
    assert series is not None
    # Near zero the usual formula would cancel.
    far = _fma(_approximate("rcp", _approximate("ex2", x * (2 * _LOG2_E)) + 1.0), -2.0, 1.0)
    return _select(square < _TANH_SERIES_BELOW**2, x * series, far)


def _f32(x: Value) -> Value:
    typed(x, f32)
    return x


def _approximate(name: str, x: Value) -> Value:
    return compute(x.code, f32, f"{name}.approx.f32", _f32(x))


def _fma(a: Value, b: Value | float, c: Value | float) -> Value:
    return compute(a.code, f32, "fma.rn.f32", a, a.like(b), a.like(c))


def _select(condition: Value, if_true: Value | float, if_false: Value) -> Value:
    return compute(if_false.code, f32, "selp.f32", if_false.like(if_true), _f32(if_false), condition)
