"""Ordering tasks so that a run which is cut off has some of every kind."""

from collections.abc import Iterable
from itertools import zip_longest
from typing import TypeVar

T = TypeVar("T")


def interleaved(groups: Iterable[Iterable[T]]) -> list[T]:
    """Every group has a turn before any has a second."""
    return [each for turn in zip_longest(*groups) for each in turn if each is not None]
