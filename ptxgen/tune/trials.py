"""One shape's trials: each is built, run on a worker and saved as it ends, unless an earlier run has done that."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller

from ptxgen.common.files import last_line
from ptxgen.common.workers import JobError
from ptxgen.errors import MachineError
from ptxgen.opdef import Candidate, Op, Shape
from ptxgen.opdef.registry import plugin_source
from ptxgen.plan.manifest import code_hash
from ptxgen.tune.build import Built, assembler
from ptxgen.tune.limits import Limits
from ptxgen.tune.runners import Facts
from ptxgen.tune.store import Store
from ptxgen.tune.trial import Status, Trial, ranked
from ptxgen.tune.worker_pool import Job, WorkerPool

FINALISTS = 4
_SPILL_PENALTY = 1 / 500  # of an estimate, for each spilled byte: enough to rank a clean twin first
_CONFIRMING = 4  # times the time limit, since there are many cases
_RESULTS = ("status", "cause", "spread", "cold", "max_error", "compiler")


@dataclass(frozen=True)
class TuningTask:
    op: Op
    shape: Shape
    seed: int
    limits: Limits


class Trials:
    """`attempt` and `confirm` may be called from many threads."""

    def __init__(self, pool: WorkerPool, store: Store, task: TuningTask) -> None:
        self._pool, self._store, self._task = pool, store, task
        self._trials: dict[Candidate, Trial] = {}
        self._firsts: dict[tuple[str, str], Future[Trial | None]] = {}  # by code and launch
        self._lock, self._free_workers = threading.Lock(), threading.Semaphore(pool.size)

    def ranked(self) -> list[Trial]:
        with self._lock:
            return ranked(list(self._trials.values()))

    @property
    def given_up(self) -> bool:
        most = self._task.limits.most_lost
        return most is not None and sum(each.status in ("crashed", "hung") for each in self.ranked()) >= most

    def restore(
        self, candidates: Sequence[Candidate], progress: Callable[[str, int, int], None]
    ) -> tuple[list[Trial], list[Candidate]]:
        """The stored results whose code, driver and assembler are still today's, and the candidates to try again.

        Only a run that ended gave a result. A refusal, a crash or a timeout may have been the machine's.
        """
        stored, kept, again = self._store.stored(candidates, self._task.shape), [], []
        identities = [self._identity(earlier[-1]) for earlier in stored]
        for done, earlier in enumerate(stored):
            progress("reading stored trials", done, len(stored))
            today = identities.pop(0)()  # so that its PTX is not kept
            if trial := next((each for each in reversed(earlier) if each.identity == today), None):
                if trial.status in ("verified", "wrong"):
                    kept.append((trial, earlier[-1]))
                else:
                    again.append(trial.candidate)
        for trial, latest in sorted(kept, key=lambda pair: pair[0].same_code_as is not None):
            self._keep(trial, latest)
        return [self._trials[trial.candidate] for trial, _ in kept], again

    def attempt(self, candidate: Candidate) -> Trial | None:
        """None if it was passed over."""
        trial, built = self._untried(candidate, self._pool.build(candidate, self._task.shape))
        if built is None:
            return self._save(trial)
        with self._lock:
            first = self._firsts.setdefault(trial.code, own := Future[Trial | None]())
        if first is not own:
            if (twin := first.result()) is None:
                return None
            shared: Facts = {key: getattr(twin, key) for key in _RESULTS}
            time_ms = twin.first_ms or twin.time_ms
            return self._save(replace(trial, **shared, time_ms=time_ms, same_code_as=str(twin.candidate)))
        try:
            own.set_result(self._run(trial, built))
        except BaseException as error:
            own.set_exception(error)
        return own.result()

    def fail(self, trial: Trial, status: Status, cause: str) -> None:
        """Store a fault that the caller has found."""
        self._save(replace(trial, status=status, cause=cause, time_ms=None, confirmed=False))

    def drop_faulty(self) -> None:
        """Code that is wrong on another shape cannot win. That is not stored here, so it ends with the fault itself."""
        for trial in (each for each in self.ranked() if each.time_ms):
            if fault := self._store.fault(trial):
                cause = f"{fault.path} has the same code as {fault.status}: {fault.cause}"
                self._trials[trial.candidate] = replace(trial, status="wrong", cause=cause, time_ms=None)

    def time_finalists(self) -> None:
        """Time the fastest again, taking turns on one GPU. Their first times were taken apart, and may be luck."""
        timed = [each for each in self.ranked() if each.time_ms and not each.same_code_as and each.stage != "screened"]
        finalists = sorted(timed, key=lambda each: each.first_ms or each.time_ms or 0)[:FINALISTS]
        name = code_hash("".join(sorted("".join(each.code) for each in finalists)))[:16]
        for trial in (each for each in timed if each.race and (each not in finalists or each.race != name)):
            self._save(replace(trial, stage="timed", time_ms=trial.first_ms, first_ms=None, race=None))
        finalists = [self._trials[each.candidate] for each in finalists]
        if len(finalists) < 2 or all(each.race == name for each in finalists):
            return
        builds = [self._pool.build(each.candidate, each.shape) for each in finalists]
        job = methodcaller("final_timing", [each.result() for each in builds])
        try:
            results = self._pool.run(job, len(finalists) * self._task.limits.time_limit, self._staging)
        except JobError:  # each ran well alone, so none can be blamed: their first times stand
            return
        for trial, facts in zip(finalists, results, strict=True):
            if facts.get("time_ms"):
                self._save(replace(trial, **facts, stage="final", first_ms=trial.first_ms or trial.time_ms, race=name))
            elif facts:
                self._save_with_twins(replace(trial, **facts, confirmed=False))
        if any(self._trials[each.candidate].failed for each in finalists):
            self.time_finalists()

    def confirm(self, trial: Trial) -> Trial:
        built = self._pool.build(trial.candidate, trial.shape).result()
        return self._save_with_twins(self._judged(trial, methodcaller("confirm", built), _CONFIRMING))

    def _save_with_twins(self, trial: Trial) -> Trial:
        """Candidates with the same code fail with it."""
        self._save(trial)
        for twin in (each for each in self.ranked() if each.same_code_as and each.code == trial.code):
            if trial.time_ms is None:
                self._save(replace(twin, status=trial.status, cause=trial.cause, time_ms=None))
        return trial

    @property
    def _staging(self) -> Job[None]:
        return methodcaller("stage", self._task.op, self._task.shape, self._task.seed)

    def _identity(self, latest: Trial) -> Callable[[], object]:
        """Of the code that a stored trial's candidate has today. It is generated again only if ptxgen has changed."""
        if latest.source and latest.source == self._pool.source and not plugin_source(latest.candidate.op):
            return lambda: (*latest.code, assembler())
        building = self._pool.build(latest.candidate, latest.shape, assemble=False)
        return lambda: self._untried(latest.candidate, building)[0].identity

    def _keep(self, stored: Trial, latest: Trial) -> None:
        trial = self._estimated(replace(stored, source=self._pool.source))
        if trial.code not in self._firsts:  # the twin that was run may be outside today's space
            trial = replace(trial, same_code_as=None)
            self._firsts[trial.code] = Future()
            self._firsts[trial.code].set_result(trial)
        self._trials[trial.candidate] = trial if trial == latest else self._save(trial)

    def _run(self, trial: Trial, built: Built) -> Trial | None:
        with self._free_workers:  # so that what follows is decided when its turn has come
            if self.given_up:
                return None
            best = min((each.time_ms for each in self.ranked() if each.time_ms), default=None)
            return self._save(self._estimated(self._judged(trial, methodcaller("trial", built, best))))

    def _untried(self, candidate: Candidate, building: Future[Built]) -> tuple[Trial, Built | None]:
        untried = partial(
            Trial, candidate=candidate, shape=self._task.shape, assembler=assembler(), source=self._pool.source
        )
        try:
            built = building.result()
        except JobError as error:
            if error.raised is MachineError:
                raise MachineError(str(error)) from None
            return untried(code_hash="", shared=0, status="refused", cause=_cause(error)), None
        facts: Facts = {key: getattr(built, key) for key in ("registers", "spill_bytes", "launch_hash")}
        return untried(code_hash=built.code_hash, shared=built.kernel.plan.shared, **facts), built

    def _judged(self, trial: Trial, job: Job[Facts], patience: float = 1) -> Trial:
        try:
            return replace(trial, **self._pool.run(job, patience * self._task.limits.time_limit, self._staging))
        except JobError as error:
            status = "refused" if error.ending == "failed" else error.ending
            return replace(trial, status=status, cause=_cause(error), time_ms=None)

    def _estimated(self, trial: Trial) -> Trial:
        """With no GPU. It is worked out afresh for a stored trial too, since the model may have changed."""
        if self._pool.device_info.model is not None or trial.status != "verified":
            return trial
        seconds = trial.candidate.estimate(trial.shape, self._pool.model(trial.candidate.target), trial.registers)
        return replace(trial, time_ms=seconds * 1e3 * (1 + _SPILL_PENALTY * (trial.spill_bytes or 0)))

    def _save(self, trial: Trial) -> Trial:
        with self._lock:
            self._store.append(trial)
            self._trials[trial.candidate] = trial
        return trial


def _cause(error: JobError) -> str:
    """A fault of ptxgen's own comes as a traceback, which ends on its point."""
    return f"ptxgen failed: {last_line(str(error))}" if error.ending == "failed" else str(error)
