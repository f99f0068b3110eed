"""Settings as coordinates, so that points which are alike lie close together."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Point: TypeAlias = Mapping[str, Any]
Floats: TypeAlias = NDArray[np.floating[Any]]

_MOST_NAMES = 16  # of one setting's words, those that get a coordinate each
_MOST_PAIRED = 16  # sizes whose products and ratios are taken


def coordinates(points: Sequence[Point]) -> tuple[Floats, Floats]:
    """Two tables with a row for each point and values from 0 to 1: its settings, and their products and ratios.

    Speed hangs on the latter as much as on the former: a tile's area, say, or its side over the warps along it.
    """
    plain, sizes = [], []
    for values in _columns(points):
        if any(isinstance(value, str) for value in values):
            plain += _indicators(values)
            continue
        column = np.array(values, dtype=np.float64)  # a missing value becomes NaN
        if np.nanmin(column) > 0:
            column = np.log2(column)
            if np.nanmax(column) > np.nanmin(column):
                sizes.append(column)
        else:
            column = np.arcsinh(column)  # like a logarithm, for values that may be 0 or less
        plain.append(column)
    pairs = [a + sign * b for a, b in combinations(sizes[:_MOST_PAIRED], 2) for sign in (1, -1)]
    return _table(plain, len(points)), _table(pairs, len(points))


def kinds(points: Sequence[Point]) -> NDArray[np.intp]:
    """A number for each point, shared by those of the same family."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(str(point.get("family")), len(numbers)) for point in points], dtype=np.intp)


def _columns(points: Sequence[Point]) -> Iterator[list[Any]]:
    """Each setting's values, with None where a point lacks it. A list is a setting for each of its places."""
    for key in dict.fromkeys(key for point in points for key in point):
        values = [point.get(key) for point in points]
        if any(isinstance(value, list | tuple) for value in values):
            lists = [value if isinstance(value, list | tuple) else (value,) for value in values]
            places = [[each[i] if i < len(each) else None for each in lists] for i in range(max(map(len, lists)))]
        else:
            places = [values]
        yield from (place for place in places if len(set(place)) > 1)


def _indicators(values: Sequence[object]) -> list[Floats]:
    numbers: dict[object, int] = {}
    codes = np.array([numbers.setdefault(value, len(numbers)) for value in values])
    if len(numbers) == 2:
        return [codes.astype(np.float64)]
    commonest = np.argsort(-np.bincount(codes), kind="stable")[:_MOST_NAMES]
    return [(codes == code).astype(np.float64) for code in commonest]


def _table(columns: Sequence[Floats], rows: int) -> Floats:
    """Without the columns that are constant or repeat another. A missing value lies in the middle."""
    kept: dict[bytes, Floats] = {}
    for column in columns:
        known = np.isfinite(column)
        if known.any() and (span := np.ptp(column[known])) > 1e-9:
            scaled = np.where(known, (column - column[known].min()) / span, 0.5).astype(np.float32)
            kept.setdefault(scaled.tobytes(), scaled)
    return np.array(list(kept.values()), dtype=np.float32).reshape(len(kept), rows).T
