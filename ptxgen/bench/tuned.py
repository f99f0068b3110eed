"""`tune`'s own search, on the benchmark's GPU worker and with its trials stored as `tune` stores them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ptxgen.bench.contest import MOST_LOST, Effort
from ptxgen.bench.kernel import Kernel
from ptxgen.bench.track import Track
from ptxgen.bench.workload import OpWorkload
from ptxgen.kernels import candidates
from ptxgen.spec import load_spec
from ptxgen.tune.crew import Crew
from ptxgen.tune.limits import Limits
from ptxgen.tune.runners import Runner, Station
from ptxgen.tune.search import Search
from ptxgen.tune.store import Store
from ptxgen.tune.strategies import DEFAULT_STRATEGY
from ptxgen.tune.trial import Standings, Status, Trial
from ptxgen.tune.trials import Setting, Trials
from ptxgen.workers import Pool, Worker

T = TypeVar("T")


class _Lane:
    def __init__(self, worker: Worker[Track], workload: OpWorkload[Any, Any]) -> None:
        self._worker, self._workload = worker, workload

    def call(self, job: Callable[[Runner], T], limit: float) -> T:
        return self._worker.call(partial(_on_track, self._workload, job), limit)


def _on_track(workload: OpWorkload[Any, Any], job: Callable[[Runner], T], track: Track) -> T:
    track.timer.workload = workload
    return job(track.timer)


class Tuner:
    """For one workload. It starts to build candidates at once, and uses the GPU only in `run`."""

    def __init__(
        self, worker: Worker[Track], pool: Pool, station: Station, workload: OpWorkload[Any, Any], effort: Effort
    ) -> None:
        self._workload = workload
        self._crew = Crew(station, [_Lane(worker, workload)], pool)
        self._target = workload.target or self._crew.target
        space = candidates(workload.op, self._target, workload.axes)
        limits = Limits(effort.budget, None, effort.time_limit, MOST_LOST, workload.may_run)
        self._setting = Setting(workload.op, workload.shape, effort.seed, limits)
        self._search = Search(self._crew, space, self._setting, DEFAULT_STRATEGY)
        self._search.build_ahead()

    def run(self, results: Path, name: str, force: bool) -> Standings:
        crew, workload = self._crew, self._workload
        self._store = store = Store(
            results, name, self._target, crew.basis(self._target), crew.model(self._target), force
        )
        self._trials = Trials(crew, store, self._setting)
        spec = replace(load_spec({"op": workload.op.name}), op=workload.op, shapes=(workload.shape,))
        self._search.run(self._trials, store.winners(spec))
        standings = self._search.standings(self._trials)
        store.crown(standings.winner)
        store.retract_wrong_winners()
        return standings

    def kernel(self, trial: Trial) -> Kernel:
        return Kernel.built(self._crew.build(trial.candidate, trial.shape).result())

    def reject(self, winner: Trial, status: Status, cause: str) -> None:
        """It went wrong beside its peers, so it must not be given to a user."""
        self._trials.fail(winner, status, cause)
        self._store.retract_wrong_winners()
