"""A Gaussian process over a fixed set of points, which learns how much each coordinate matters."""

from collections.abc import Sequence

import numpy as np

from ptxgen.tune.strategies.features import Floats

_NOISE = 0.02  # the share of the values' variance that is first put down to noise
_LEAST_NOISE = 1e-3  # keeps single precision enough
_DOUBT = 1.5  # the deviation of the prior on the logarithm of each weight
_STEPS, _STRIDE = 20, 0.2  # of the ascent that fits them
_GROWTH = 1.2  # of the trials, between two fits
_KEPT, _CAPACITY = 160, 256  # trials that a fit keeps, and that are held at most: the cost stops growing there


class Surrogate:
    """Which points were seen is kept apart from their values, so that those may be rescaled at no cost."""

    def __init__(self, coordinates: Floats, random: np.random.Generator) -> None:
        self.seen: list[int] = []
        self._coordinates, self._random = coordinates, random
        self._shown, self._next_fit = set[int](), 0.0
        self._usual = np.log([1.0] * coordinates.shape[1] + [1.0, _NOISE])  # the weights, the signal, the noise
        self._logs = self._usual.copy()
        self._factor = np.zeros((_CAPACITY, _CAPACITY))  # the inverse Cholesky factor of the seen points' covariance
        self._basis = np.empty((_CAPACITY, len(coordinates)), np.float32)  # that, times their covariance with all

    def learn(self, trials: list[int], values: Floats) -> None:
        """Catch up with the trials so far. Of too many, the first ones and a sample of the rest are kept.

        `values`, here and below, has an entry for every point. Those of the trials have a deviation of about 1.
        """
        new = [index for index in trials if index not in self._shown]
        withdrawn = len(self._shown) + len(new) > len(trials)
        if withdrawn or len(trials) >= self._next_fit or len(self.seen) + len(new) > _CAPACITY:
            first, rest = trials[: _KEPT // 2], self._random.permutation(trials[_KEPT // 2 :]).tolist()
            kept = (first + rest)[:_KEPT]
            self._fit(kept, values[kept])
            self._next_fit = len(trials) * _GROWTH
        else:
            for index in new:
                self._add(index)
        self._shown = set(trials)

    def mean(self, values: Floats) -> Floats:
        count = len(self.seen)
        return (self._factor[:count, :count] @ values[self.seen]).astype(np.float32) @ self._basis[:count]

    def deviation(self, pending: Sequence[int]) -> Floats:
        """At every point, as it will be once the pending ones are seen too: it does not depend on their values."""
        variance = self._variance
        if pending:
            rows = self._left_over(pending)
            rows = _whitener(rows[:, pending], self._noise).astype(np.float32) @ rows
            variance = variance - np.einsum("ij,ij->j", rows, rows)
        deviation: Floats = np.sqrt(np.maximum(variance, 1e-6))
        return deviation

    def _fit(self, indices: Sequence[int], values: Floats) -> None:
        """Start afresh from these points, with the weights that best explain their standardised values."""
        seen = self._coordinates[indices].astype(np.float64)
        pace, size = np.zeros_like(self._logs), np.zeros_like(self._logs)
        for step in range(1, _STEPS + 1):  # Adam
            slope = _slope(seen, values, np.exp(self._logs)) - (self._logs - self._usual) / _DOUBT**2
            pace, size = 0.7 * pace + 0.3 * slope, 0.9 * size + 0.1 * slope**2
            self._logs += _STRIDE * pace / (1 - 0.7**step) / (np.sqrt(size / (1 - 0.9**step)) + 0.05)
        self._signal = float(np.exp(self._logs[-2]))
        self._noise = float(np.exp(self._logs[-1])) + _LEAST_NOISE * self._signal
        self._scaled = self._coordinates * np.exp(self._logs[:-2] / 2).astype(np.float32)
        self._norms = np.einsum("ij,ij->i", self._scaled, self._scaled)

        self.seen, count = list(indices), len(indices)
        covariance = self._covariance(indices)
        factor = _whitener(covariance[:, indices], self._noise)
        self._factor[:count, :count] = factor
        basis = np.matmul(factor.astype(np.float32), covariance, out=self._basis[:count])
        self._variance = self._signal - np.einsum("ij,ij->j", basis, basis)

    def _add(self, index: int) -> None:
        """One more point, in a single pass over the space."""
        count, row = len(self.seen), self._left_over([index])[0]
        deviation = float(np.sqrt(max(row[index], 0.0) + self._noise))
        self._factor[count, :count] = -self._basis[:count, index] @ self._factor[:count, :count] / deviation
        self._factor[count, count] = 1 / deviation
        self._basis[count] = row / deviation
        self._variance -= self._basis[count] ** 2
        self.seen.append(index)

    def _left_over(self, indices: Sequence[int]) -> Floats:
        """The covariance of these points with all, less what the seen ones explain."""
        basis = self._basis[: len(self.seen)]
        return self._covariance(indices) - basis[:, indices].T @ basis

    def _covariance(self, indices: Sequence[int]) -> Floats:
        distance = _distances(self._scaled[indices], self._scaled, self._norms)
        covariance: Floats = self._signal * (1 + distance) * np.exp(-distance)  # Matérn 3/2
        return covariance


def _distances(some: Floats, others: Floats, norms: Floats) -> Floats:
    squares = (some**2).sum(axis=1)[:, None] + norms - 2 * some @ others.T
    distances: Floats = np.sqrt(np.maximum(squares, 0))
    return distances


def _whitener(covariance: Floats, noise: float) -> Floats:
    return np.linalg.inv(np.linalg.cholesky(covariance.astype(np.float64) + noise * np.eye(len(covariance))))


def _slope(seen: Floats, values: Floats, parameters: Floats) -> Floats:
    """Of the values' log likelihood, by the logarithm of each parameter."""
    signal, noise = parameters[-2:]
    scaled = seen * np.sqrt(parameters[:-2])
    distance = _distances(scaled, scaled, (scaled**2).sum(axis=1))
    decay = signal * np.exp(-distance)
    covariance = (1 + distance) * decay + _LEAST_NOISE * signal * np.eye(len(seen))
    inverse = np.linalg.inv(covariance + noise * np.eye(len(seen)))
    pull = inverse @ values
    surprise = (np.outer(pull, pull) - inverse) / 2
    tension = surprise * decay
    by_weight = (scaled * (tension @ scaled)).sum(axis=0) - tension.sum(axis=1) @ scaled**2
    return np.append(by_weight, [(surprise * covariance).sum(), noise * np.trace(surprise)])
