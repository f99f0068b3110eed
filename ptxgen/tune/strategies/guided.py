"""Start from the cost model's leaders, then go where the timings so far promise most."""

import math
from collections.abc import Sequence

import numpy as np

from ptxgen.tune.strategies.base import Strategy
from ptxgen.tune.strategies.features import Floats, Point, coordinates, kinds
from ptxgen.tune.strategies.surrogate import Surrogate

_OPENING = 10  # points chosen before the timings have a say
_FEWEST = 4  # timings worth learning from
_GROWTH = 1.2  # of the trials, between two fits
_KEPT, _CAPACITY = 160, 256  # trials that a fit keeps, and that a surrogate holds: an ask's cost stops growing there
_MOST_PENDING = 64  # the latest ones, which an ask keeps clear of
_PAIRS = 1.0
_REACH = 1.0
_BOLD = 0


class Guided(Strategy):
    """Bayesian optimisation: one surrogate learns where the estimates are wrong, and another what fails."""

    def __init__(self, points: Sequence[Point], estimates: Floats | None, random: np.random.Generator) -> None:
        """`estimates` are logarithms, relative to the favourite's."""
        super().__init__(len(points))
        self._estimates, self._random, self._kinds = estimates, random, kinds(points)
        self._settings, pairs = coordinates(points)
        groups = [(self._settings, _REACH), (pairs, _PAIRS * _REACH)][: 2 if _PAIRS else 1]
        if estimates is not None:
            groups.append((np.exp(-estimates)[:, None].astype(np.float32), _REACH / 4))
        table = np.hstack([group for group, _ in groups])
        weights = np.concatenate([np.full(group.shape[1], share / _spread(group)) for group, share in groups])
        self._times, self._failures = (Surrogate(table, weights, _CAPACITY) for _ in range(2))
        self._learnt: dict[Surrogate, tuple[set[int], float]] = {}  # the trials that each was shown, and its next fit
        self._crowding, self._crowd = np.zeros(len(points)), set[int]()
        self._shuffled = random.permutation(len(points))  # settles ties

    def _choose(self) -> int:
        if self._estimates is not None and self._free[favourite := int(self._estimates.argmin())]:
            return favourite
        times = {index: math.log(time) for index, time in self._told.items() if time is not None}
        opening = len(times) < _FEWEST or len(self._told) + len(self._pending) < _OPENING
        merit = self._novelty() if opening else self._promise(times)
        if len(times) < len(self._told):
            merit = merit + self._log_chance_of_running()
        return int(self._shuffled[np.where(self._free, merit, -np.inf)[self._shuffled].argmax()])

    def _novelty(self) -> Floats:
        """High for a good estimate unlike the points already taken, and highest for a family that has had no turn."""
        taken = np.flatnonzero(~self._free)
        fresh: Floats = np.where(np.isin(self._kinds, self._kinds[taken]), 0.0, 100.0)
        if self._estimates is None:
            return fresh
        spread = _spread(self._settings)
        for index in sorted(set(taken.tolist()) - self._crowd):
            self._crowding += np.exp(-2 * ((self._settings - self._settings[index]) ** 2).sum(axis=1) / spread)
            self._crowd.add(index)
        return fresh - self._estimates - 0.25 * self._crowding

    def _promise(self, times: dict[int, float]) -> Floats:
        """The logarithm of each point's expected improvement on the best time."""
        indices, costs = np.array(list(times)), np.array(list(times.values()))
        costs -= costs.min()
        if self._estimates is None:
            costs = -np.exp(-costs)  # as speeds, so that the surrogate does not spend itself on how slow the worst are
            expected = np.full(len(self._free), costs.mean())
        else:
            expected = _calibrated(self._estimates, indices, costs)
        errors = np.zeros(len(self._free))
        errors[indices] = costs - expected[indices]
        scale = max(float(errors[indices].std()), 0.01)
        errors /= scale
        self._teach(self._times, sorted(times, key=times.__getitem__), errors)
        mean = expected + scale * self._times.mean(errors[self._times.seen])
        pending = self._pending[-_MOST_PENDING:]
        deviation = scale * self._times.deviation(pending)
        best = mean[[*self._times.seen, *pending]].min()
        return np.log(deviation) + _log_improvement((best - mean) / deviation)

    def _log_chance_of_running(self) -> Floats:
        failed = np.zeros(len(self._free))
        failed[[index for index, time in self._told.items() if time is None]] = 1
        rate = (failed.sum() + 1) / (len(self._told) + 2)
        scale = math.sqrt(rate * (1 - rate))
        values = (failed - rate) / scale
        self._teach(self._failures, list(reversed(self._told)), values)
        chance = 1 - rate - scale * self._failures.mean(values[self._failures.seen])
        return 4 * np.log(np.clip(chance, 0.01, 1))

    def _teach(self, surrogate: Surrogate, trials: list[int], values: Floats) -> None:
        """Bring a surrogate up to date. If the trials are too many, it gets the first ones and a sample of the rest."""
        shown, due = self._learnt.get(surrogate, (set(), 0))
        new = [index for index in trials if index not in shown]
        retracted = len(shown) + len(new) > len(trials)
        if retracted or len(trials) >= due or len(surrogate.seen) + len(new) > _CAPACITY:
            first, rest = trials[: _KEPT // 2], self._random.permutation(trials[_KEPT // 2 :]).tolist()
            kept = (first + rest)[:_KEPT]
            surrogate.fit(kept, values[kept])
            due = len(trials) * _GROWTH
        else:
            for index in new:
                surrogate.add(index)
        self._learnt[surrogate] = set(trials), due


def _spread(table: Floats) -> float:
    """The mean squared distance between two rows."""
    return max(2 * float(table.var(axis=0).sum()), 1e-6)


def _calibrated(estimates: Floats, indices: np.typing.NDArray[np.intp], costs: Floats) -> Floats:
    """The estimates on a line through the timings. Its slope stays near 1 until they give reason to doubt them."""
    x, y = estimates[indices] - estimates[indices].mean(), costs - costs.mean()
    trust = 4 * max(float((y - x).var()), 1e-4)
    slope = max(float((x @ y + trust) / (x @ x + trust)), 0.0)
    return float(costs.mean()) + slope * (estimates - float(estimates[indices].mean()))


# Of a standard normal variable: the mean of how far it falls short of each lead. NumPy has no erf, hence a table.
_LEADS = np.linspace(-8, 8, 321)
_GAINS = np.log([z * math.erfc(-z / 2**0.5) / 2 + math.exp(-z * z / 2) / math.sqrt(math.tau) for z in _LEADS])


def _log_improvement(lead: Floats) -> Floats:
    beyond = np.log(np.maximum(lead / _LEADS[-1], 1)) - np.maximum(_LEADS[0] - lead, 0) * 8
    gains: Floats = np.interp(lead, _LEADS, _GAINS) + beyond
    return gains
