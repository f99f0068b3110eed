"""Which lines of `trials.jsonl` can be relied on. A damaged one is named, and costs only itself."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Protocol, TypeVar

from ptxgen.common.journal import Record, numbered_records
from ptxgen.opdef.registry import built_in_ops, definition_of

T = TypeVar("T")
RECORDS, RECORD_FORMAT = "trials.jsonl", 1
PASSING, FAILING = ("verified", "unverified"), ("wrong", "refused", "crashed", "hung")

_REQUIRED = ("basis", "gpu", "spec", "code_hash", "status")
_TEXTS = (
    "gpu",
    "code_hash",
    "launch_hash",
    "run",
    "driver",
    "assembler",
    "cause",
    "stage",
    "same_code_as",
    "compiler",
    "race",
    "source",
)
_PLOTTED = ("time_ms", "first_ms", "floor_ms", "flops", "bytes")
_NUMBERS = (*_PLOTTED, "spread", "max_error")
_COUNTS = ("registers", "spill_bytes", "shared")
_NUMERIC = (int, float)
_FLAGS = ("cold", "confirmed", "winner")
# Far beyond any real figure, and narrow enough that no quotient of two overflows.
_LEAST, _MOST = 1e-100, 1e100


def sound_records(path: Path, on_damage: Callable[[int, str], None]) -> Iterator[Record]:
    """Oldest first. `on_damage` is given the number of each other line and its fault. A newer format is refused."""
    for number, record in numbered_records(path, RECORD_FORMAT, on_damage):
        if fault := _fault(record) or _spec_fault(record["spec"]):
            on_damage(number, fault)
        else:
            yield record


class Timed(Protocol):
    @property
    def time_ms(self) -> float | None: ...
    @property
    def first_ms(self) -> float | None: ...


def fastest(kernels: Iterable[tuple[T, Timed, Hashable | None]]) -> T:
    """Of kernels with their times and their final timing's name, if they had one. Of equals it is the first.

    A final timing's times compare only with each other, as the GPU is warmer then. Others compare as first taken.
    """
    timings = defaultdict[object, list[tuple[T, Timed]]](list)
    for index, (kernel, times, final) in enumerate(kernels):
        timings[final or index].append((kernel, times))
    firsts = (min(each, key=lambda pair: pair[1].time_ms or math.inf) for each in timings.values())
    return min(firsts, key=lambda pair: pair[1].first_ms or pair[1].time_ms or math.inf)[0]


def _fault(record: Record) -> str | None:
    get = record.get
    for key in _REQUIRED:
        if get(key) is None:
            return f"it has no {key}"
    for key in _TEXTS:
        if (value := get(key)) is not None and type(value) is not str:
            return f"its {key} is not text"
    for key in _NUMBERS:
        if (value := get(key)) is not None and not (type(value) in _NUMERIC and 0 <= value < _MOST):
            return f"its {key} is not a finite number of 0 or more"
    for key in _COUNTS:
        if (value := get(key)) is not None and not (type(value) is int and 0 <= value < _MOST):
            return f"its {key} is not a whole number of 0 or more"
    for key in _PLOTTED:
        if (value := get(key)) and value < _LEAST:
            return f"its {key} is too small to be real"
    for key in _FLAGS:
        if (value := get(key)) is not None and type(value) is not bool:
            return f"its {key} is neither true nor false"
    if record["basis"] not in ("measured", "estimated"):
        return "its basis is neither measured nor estimated"
    if record["status"] not in PASSING + FAILING:
        return f"its status is none of {', '.join(PASSING + FAILING)}"
    return None


def _spec_fault(spec: object) -> str | None:
    if not isinstance(spec, dict):
        return "its spec is not a mapping"
    for key, kind in (("name", str), ("op", str), ("target", str), ("shape", dict), ("kernel", dict)):
        if type(spec.get(key)) is not kind:
            return f"its spec has no usable {key}"
    if not any(type(size) is int for size in spec["shape"].values()):
        return "its shape has no sizes"
    for size in _size_names(spec["op"]):
        if type(spec["shape"].get(size, 0)) is not int:
            return f"its shape has no usable {size}"
    return None


@lru_cache(maxsize=64)
def _size_names(op: str) -> list[str]:
    """None are known of a user's op, whose plugin need not be loaded."""
    return list(definition_of(op).shape().extents) if op in built_in_ops() else []
