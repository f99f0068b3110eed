"""What sets one kernel's code apart from another's: its problem's keys, its settings, and its family's code paths.

They are read from the dataclasses, so a new key or setting is a feature without being listed here.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from ptxgen.dtypes import DType
from ptxgen.opdef import Candidate
from ptxgen.opdef.family import setting_text

_FEW = 4  # values of a number, up to which each counts. Of more, the least and the greatest do


class Feature(NamedTuple):
    key: str
    value: str | int | None = None  # None for a code path, which a kernel either takes or does not

    def __str__(self) -> str:
        return self.key if self.value is None else f"{self.key}={self.value}"


def features_of(candidate: Candidate) -> list[Feature]:
    paths = candidate.family.code_paths(candidate.op, candidate.config, candidate.target)
    return [*map(Feature, paths), *_flattened(candidate.config), *_flattened(candidate.op)]


def family_label(op: str, family: str) -> str:
    return f"{op} {family}"


def labels_of(candidate: Candidate) -> frozenset[str]:
    """Its family and its features as text, apart from those of every other family."""
    family = family_label(candidate.op.name, candidate.family.name)
    return frozenset([family, *(f"{family}: {feature}" for feature in features_of(candidate))])


def worth_covering(features: Iterable[Feature]) -> list[Feature]:
    """Each once, in the order given, without the values that lie between a number's extremes."""
    distinct, numbers = dict.fromkeys(features), defaultdict[str, list[int]](list)
    for key, value in distinct:
        numbers[key] += [value] if isinstance(value, int) else []
    inner = {
        Feature(key, each) for key, values in numbers.items() if len(values) > _FEW for each in sorted(values)[1:-1]
    }
    return [feature for feature in distinct if feature not in inner]


@lru_cache(maxsize=64)  # a problem's op is the same for all its candidates
def _flattened(holder: Any) -> list[Feature]:
    own = (each.name for each in fields(holder) if each.compare)
    return [feature for name in own for feature in _of_value(name, getattr(holder, name))]


def _of_value(key: str, value: Any) -> Iterator[Feature]:
    if isinstance(value, tuple):
        yield from (Feature(f"{key}[{index}]", side) for index, side in enumerate(value))
    elif is_dataclass(value) and not isinstance(value, DType):
        yield from (each for name in vars(value) for each in _of_value(f"{key}.{name}", getattr(value, name)))
    elif isinstance(value, float):  # a run-time parameter, whose value changes no code
        yield Feature(key, "given")
    else:
        yield Feature(key, value if type(value) is int else setting_text(value))
