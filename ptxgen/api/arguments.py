"""Flags and numbers as a caller gives them. Python would take `"false"` for true, and `True` for 1."""

import numbers
from typing import Any

from ptxgen.errors import InputError

_F32_MAX = 3.4028234e38


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be True or False, not {value!r}")
    return value


def number(name: str, value: Any) -> float:
    is_real = value.__class__ is float or (isinstance(value, numbers.Real) and not isinstance(value, bool))
    if not (is_real and -_F32_MAX <= value <= _F32_MAX):
        raise InputError(f"{name} must be a number that f32 can hold, not {value!r}")
    return float(value)


def duration(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise InputError(f"{name} must be a number of seconds, not {value!r}")
    return float(value)


def whole_number(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InputError(f"{name} must be a whole number, not {value!r}")
    return int(value)
