"""One shape's trials: each is built, run on a lane and saved as it ends, unless an earlier run has done that."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller

from ptxgen.files import last_line
from ptxgen.kernels import Candidate
from ptxgen.ops import Op, Shape
from ptxgen.plan.manifest import code_hash
from ptxgen.tune.build import Built, assembler
from ptxgen.tune.crew import Crew, Job
from ptxgen.tune.runners import Facts
from ptxgen.tune.store import Store
from ptxgen.tune.trial import Trial, ranked
from ptxgen.workers import JobError

FINALISTS = 4
_SPILL_PENALTY = 1 / 500  # of an estimate, for each spilled byte: enough to rank a clean twin first
_CONFIRMING = 4  # times the time limit, since there are many cases
_RESULTS = ("status", "cause", "spread", "cold", "max_error", "compiler")


@dataclass(frozen=True)
class Setting:
    op: Op
    shape: Shape
    seed: int
    time_limit: float


class Trials:
    """`attempt` and `confirm` may be called from many threads."""

    def __init__(self, crew: Crew, store: Store, setting: Setting) -> None:
        self._crew, self._store, self._setting = crew, store, setting
        self._trials: dict[Candidate, Trial] = {}
        self._firsts: dict[tuple[str, str], Future[Trial]] = {}  # by code and launch
        self._lock = threading.Lock()

    def ranked(self) -> list[Trial]:
        with self._lock:
            return ranked(list(self._trials.values()))

    def restore(self, candidates: Sequence[Candidate]) -> Iterator[Trial]:
        """The stored trials whose code, driver and assembler are still today's."""
        shape = self._setting.shape
        stored = self._store.stored(candidates, shape)
        builds = [(earlier, self._crew.build(earlier[0].candidate, shape, assemble=False)) for earlier in stored]
        while builds:
            earlier, building = builds.pop(0)  # so that its PTX is not kept
            today = self._untried(earlier[0].candidate, building)[0]
            if trial := next((each for each in reversed(earlier) if each.identity == today.identity), None):
                self._trials[trial.candidate] = trial = self._estimated(trial)
                if trial.same_code_as is None and trial.code_hash:
                    self._firsts[trial.code] = Future()
                    self._firsts[trial.code].set_result(trial)
                yield trial

    def attempt(self, candidate: Candidate) -> Trial:
        trial, built = self._untried(candidate, self._crew.build(candidate, self._setting.shape))
        if built is None:
            return self._save(trial)
        with self._lock:
            first = self._firsts.setdefault(trial.code, own := Future[Trial]())
        if first is not own:
            twin = first.result()
            shared: Facts = {key: getattr(twin, key) for key in _RESULTS}
            time_ms = twin.first_ms or twin.time_ms
            return self._save(replace(trial, **shared, time_ms=time_ms, same_code_as=str(twin.candidate)))
        try:
            best = min((each.time_ms for each in self.ranked() if each.time_ms), default=None)
            trial = self._save(self._estimated(self._judged(trial, methodcaller("trial", built, best))))
        except BaseException as error:
            own.set_exception(error)
            raise
        own.set_result(trial)
        return trial

    def race(self) -> None:
        """Time the fastest again, taking turns on one GPU. Their first times were taken apart, and may be luck."""
        timed = [each for each in self.ranked() if each.time_ms and not each.same_code_as and each.stage != "screened"]
        finalists = sorted(timed, key=lambda each: each.first_ms or each.time_ms or 0)[:FINALISTS]
        name = code_hash("".join(sorted("".join(each.code) for each in finalists)))[:16]
        for trial in (each for each in timed if each.race and (each not in finalists or each.race != name)):
            self._save(replace(trial, stage="timed", time_ms=trial.first_ms, first_ms=None, race=None))
        finalists = [self._trials[each.candidate] for each in finalists]
        if len(finalists) < 2 or all(each.race == name for each in finalists):
            return
        builds = [self._crew.build(each.candidate, each.shape) for each in finalists]
        job = methodcaller("race", [each.result() for each in builds])
        try:
            results = self._crew.run(job, len(finalists) * self._setting.time_limit, self._staging)
        except JobError:  # each ran well alone, so none can be blamed: their first times stand
            return
        for trial, facts in zip(finalists, results, strict=True):
            self._save(replace(trial, **facts, stage="final", first_ms=trial.first_ms or trial.time_ms, race=name))

    def confirm(self, trial: Trial) -> Trial:
        built = self._crew.build(trial.candidate, trial.shape).result()
        trial = self._save(self._judged(trial, methodcaller("confirm", built), _CONFIRMING))
        for twin in (each for each in self.ranked() if each.same_code_as and each.code == trial.code):
            if trial.time_ms is None:
                self._save(replace(twin, status=trial.status, cause=trial.cause, time_ms=None))
        return trial

    @property
    def _staging(self) -> Job[None]:
        return methodcaller("stage", self._setting.op, self._setting.shape, self._setting.seed)

    def _untried(self, candidate: Candidate, building: Future[Built]) -> tuple[Trial, Built | None]:
        untried = partial(Trial, candidate, self._setting.shape, assembler=assembler())
        try:
            built = building.result()
        except JobError as error:
            return untried("", 0, "refused", _cause(error)), None
        facts: Facts = {key: getattr(built, key) for key in ("registers", "spill_bytes", "launch_hash")}
        return untried(built.code_hash, built.kernel.plan.shared, **facts), built

    def _judged(self, trial: Trial, job: Job[Facts], patience: float = 1) -> Trial:
        try:
            return replace(trial, **self._crew.run(job, patience * self._setting.time_limit, self._staging))
        except JobError as error:
            status = "refused" if error.ending == "failed" else error.ending
            return replace(trial, status=status, cause=_cause(error), time_ms=None)

    def _estimated(self, trial: Trial) -> Trial:
        """With no GPU. It is worked out afresh for a stored trial too, since the model may have changed."""
        if self._crew.station.model is not None or trial.status != "verified":
            return trial
        seconds = trial.candidate.estimate(trial.shape, self._crew.model(trial.candidate.target), trial.registers)
        return replace(trial, time_ms=seconds * 1e3 * (1 + _SPILL_PENALTY * (trial.spill_bytes or 0)))

    def _save(self, trial: Trial) -> Trial:
        with self._lock:
            self._store.append(trial)
            self._trials[trial.candidate] = trial
        return trial


def _cause(error: JobError) -> str:
    """A fault of ptxgen's own comes as a traceback, which ends on its point."""
    return f"ptxgen failed: {last_line(str(error))}" if error.ending == "failed" else str(error)
