"""Integer instructions on one value for each thread. What is not here counts as unknown."""

import operator
from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

from ptxgen.ptx.constants import quotient

PerThread: TypeAlias = tuple[int, ...]  # or a single value for all

INTEGERS = {f"{kind}{bits}": bits for kind in "bus" for bits in (8, 16, 32, 64)}

_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    **dict.fromkeys(("lt", "lo"), operator.lt),
    **dict.fromkeys(("le", "ls"), operator.le),
    **dict.fromkeys(("gt", "hi"), operator.gt),
    **dict.fromkeys(("ge", "hs"), operator.ge),
}
_FORMULAS: dict[tuple[str, int], Callable[..., int]] = {  # by the opcode without its type, and the count of inputs
    ("mov", 1): operator.pos,
    ("neg", 1): operator.neg,
    ("not", 1): operator.invert,
    ("add", 2): operator.add,
    ("sub", 2): operator.sub,
    ("and", 2): operator.and_,
    ("or", 2): operator.or_,
    ("xor", 2): operator.xor,
    ("min", 2): min,
    ("max", 2): max,
    ("mul.lo", 2): operator.mul,
    ("mul.wide", 2): operator.mul,
    ("mad.lo", 3): lambda a, b, c: a * b + c,
    ("div", 2): quotient,
    ("rem", 2): lambda a, b: a - b * quotient(a, b),
    ("shl", 2): lambda a, b: a << min(b & 0xFFFFFFFF, 64),
    ("shr", 2): lambda a, b: a >> min(b & 0xFFFFFFFF, 64),
    **{(f"cvt.{name}", 1): operator.pos for name in INTEGERS},
}


def is_computable(opcode: str, inputs: int) -> bool:
    return _formula(opcode, inputs) is not None


@lru_cache(maxsize=256)
def compute(opcode: str, inputs: tuple[PerThread, ...]) -> PerThread | None:
    formula = _formula(opcode, len(inputs))
    if formula is None:
        return None
    stem, _, type_ = opcode.rpartition(".")
    try:
        results = tuple(map(formula, *_spread(inputs, type_)))
    except ZeroDivisionError:
        return None
    # Other results are cut to size by the instruction that reads them, but a register may be wider than a cvt's type.
    results = _as_type(results, stem[4:]) if stem.startswith("cvt.") else results
    return results[:1] if results.count(results[0]) == len(results) else results


@lru_cache(maxsize=256)
def compare(relation: str, type_: str, inputs: tuple[PerThread, ...], threads: int) -> int | None:
    """The threads for which the relation holds, a bit for each."""
    if relation not in _COMPARISONS or type_ not in INTEGERS:
        return None
    holds = list(map(_COMPARISONS[relation], *_spread(inputs, type_)))
    return int("".join(["01"[each] for each in reversed(holds)]) * (threads // len(holds)), 2)


def _formula(opcode: str, inputs: int) -> Callable[..., int] | None:
    stem, _, type_ = opcode.rpartition(".")
    if type_ not in INTEGERS:
        return None
    if (stem, inputs) == ("mul.hi", 2):
        return lambda a, b: a * b >> INTEGERS[type_]
    if (stem, inputs) == ("bfe", 3) and type_[0] == "u":
        return lambda a, start, length: a >> (start & 255) & (1 << (length & 255)) - 1
    return _FORMULAS.get((stem, inputs))


def _spread(inputs: tuple[PerThread, ...], type_: str) -> list[PerThread]:
    length = max(map(len, inputs))
    return [_as_type(values, type_) * (length // len(values)) for values in inputs]


def _as_type(values: PerThread, type_: str) -> PerThread:
    size = 1 << INTEGERS[type_]
    lowest = -size // 2 if type_[0] == "s" else 0
    if lowest <= min(values) and max(values) < lowest + size:
        return values
    return tuple((value - lowest) % size + lowest for value in values)
