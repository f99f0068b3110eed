"""Which point of a space to try next. A strategy knows nothing of kernels, and sees a time only when told it."""

import math
from collections.abc import Sequence

import numpy as np

from ptxgen.errors import InputError, suggest
from ptxgen.tune.strategies.base import InOrder, Strategy
from ptxgen.tune.strategies.features import Floats, Point
from ptxgen.tune.strategies.guided import Guided

__all__ = ["DEFAULT_STRATEGY", "STRATEGIES", "Strategy", "make_strategy"]

STRATEGIES = ("guided", "exhaustive", "random")
DEFAULT_STRATEGY = STRATEGIES[0]


def strategy_name(given: str) -> str:
    if (name := given.lower()) not in STRATEGIES:
        raise InputError(f"unknown strategy {name!r}; {suggest(name, STRATEGIES)}")
    return name


def make_strategy(name: str, points: Sequence[Point], prior: Sequence[float] | None, seed: int) -> Strategy:
    """`prior` is a cost model's estimate of each point's time, in any unit."""
    name = strategy_name(name)
    if prior is not None and len(prior) != len(points):
        raise ValueError(f"{len(prior)} estimates for {len(points)} points")
    random, estimates = np.random.default_rng([abs(seed), seed < 0]), _log_estimates(prior)
    if name == "random":
        return InOrder(random.permutation(len(points)).tolist())
    if name == "guided" and points:
        return Guided(points, estimates, random)
    return InOrder(range(len(points)) if estimates is None else np.argsort(estimates, kind="stable").tolist())


def _log_estimates(prior: Sequence[float] | None) -> Floats | None:
    """Relative to the favourite's. What is no time at all goes behind the slowest."""
    values = np.array([] if prior is None else prior, dtype=np.float64)
    usable = np.isfinite(values) & (values > 0)
    if not usable.any():
        return None
    logs = np.log(values, where=usable, out=np.zeros_like(values))
    logs[~usable] = logs[usable].max() + math.log(2)
    return logs - float(logs.min())
