"""Comparing the sides on one workload. Every variant is checked, a short timing finds each peer's fastest, and those
are timed afresh against one another.
"""

import statistics
from collections import Counter, deque
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from operator import methodcaller
from typing import Any, TypeAlias

from ptxgen.bench.suite import OURS, UNTUNED, Contender, Peer, Workload
from ptxgen.bench.worker import BenchWorker
from ptxgen.common.workers import JobError, Worker
from ptxgen.cuda.timing import median_and_spread
from ptxgen.errors import Unavailable
from ptxgen.tune import Limits

RECORD_FORMAT = 1
Record: TypeAlias = dict[str, Any]

_SCREENING_ROUNDS, _FINAL_ROUNDS = 4, 12
_SCREENING_MS = 12.0  # for each variant
_PATIENCE = 20  # times the time limit, for what may load a library or compute a reference
MOST_LOST = 3  # variants of one peer that may crash or hang on one workload, before the rest are passed over


@dataclass(frozen=True)
class BenchOptions:
    budget: int = Limits.budget  # the tuner's trials for each workload; 1 is the untuned default alone
    seconds: float = 3.0  # of the final timing, which is about what the clock takes to settle
    time_limit: float = 10.0  # after which a kernel has hung
    seed: int = 0


@dataclass(eq=False)
class Entry:
    """One variant on one workload. With no `built` it is only reported: a tuner's loser, or a missing peer."""

    peer: Peer
    built: Future[Contender] | None
    facts: Record = field(default_factory=dict)

    def fail(self, error: JobError) -> None:
        self.facts |= {"status": "unavailable" if error.raised is Unavailable else error.ending, "cause": str(error)}


class Comparison:
    def __init__(
        self, worker: Worker[BenchWorker], workload: Workload, options: BenchOptions, entries: list[Entry]
    ) -> None:
        self._worker, self._workload, self._options, self._entries = worker, workload, options, entries
        self._long_limit = _PATIENCE * options.time_limit
        self._conditions: Record = {"cold": None, "clock_mhz": None, "error": None}

    def outcome(self) -> Record:
        finals: dict[Entry, list[float]] = {}
        try:
            finalists = self._screen(self._admit_all())
            if finalists:
                samples, self._conditions["clock_mhz"] = self._time_in_turns(
                    finalists, 1e3 * self._options.seconds, _FINAL_ROUNDS
                )
                finals = dict(zip(finalists, samples, strict=True))
            self._worker.call(BenchWorker.clear, self._long_limit)
        except JobError as error:  # setting up, or a timing: no one contender is to blame
            self._conditions["error"] = f"{error.ending}: {error}"
        names = dict.fromkeys(entry.peer.name for entry in self._entries)
        return self._conditions | {"peers": {name: self._standing(name, finals) for name in names}}

    def _admit_all(self) -> list[Entry]:
        waiting, admitted = deque(entry for entry in self._entries if entry.built), list[Entry]()
        lost, staged = Counter[str](), False
        while waiting:
            if not staged:
                set_up = methodcaller("set_up", self._workload, self._options.seed)
                self._conditions["cold"], staged = self._worker.call(set_up, self._long_limit), True
            entry = waiting.popleft()
            status, name = self._admit(entry), entry.peer.name
            admitted += [entry] * (status == "verified")
            if not self._worker.alive:  # those admitted before were lost with the process
                waiting.extend(admitted)
                admitted, staged, lost[name] = [], False, lost[name] + 1
            # The first may be refused for a setting of its own, as cuBLASLt's f32 partial sums can be.
            is_first = entry is next(each for each in self._entries if each.peer.name == name)
            if (status == "unavailable" and not is_first) or lost[name] >= MOST_LOST:
                waiting = deque(each for each in waiting if each.peer.name != name or "status" in each.facts)
        return admitted

    def _admit(self, entry: Entry) -> str:
        assert entry.built
        limit = self._long_limit if entry.peer.is_library else self._options.time_limit
        try:
            job = methodcaller("admit", self._entries.index(entry), entry.built.result())
            verdict, made_by = self._worker.call(job, limit)
        except JobError as error:
            entry.fail(error)
        else:
            entry.facts |= {"status": "verified"} if verdict.ok else {"status": "wrong", "cause": verdict.problems[0]}
            entry.facts |= {"made_by": made_by, "max_error": verdict.max_error, "tolerance": verdict.tolerance}
        return str(entry.facts["status"])

    def _screen(self, admitted: list[Entry]) -> list[Entry]:
        """Each peer's fastest."""
        counts = Counter(entry.peer.name for entry in admitted)
        if variants := [entry for entry in admitted if counts[entry.peer.name] > 1]:
            samples, _ = self._time_in_turns(variants, _SCREENING_MS * len(variants), _SCREENING_ROUNDS)
            for entry, times in zip(variants, samples, strict=True):
                entry.facts["heat_ms"] = statistics.median(times)
        return [
            min((each for each in admitted if each.peer.name == name), key=lambda each: each.facts.get("heat_ms", 0))
            for name in counts
        ]

    def _time_in_turns(
        self, entries: list[Entry], total_ms: float, rounds: int
    ) -> tuple[list[list[float]], int | None]:
        numbers = [self._entries.index(entry) for entry in entries]
        job = partial(BenchWorker.time_in_turns, numbers=numbers, total_ms=total_ms, rounds=rounds)
        return self._worker.call(job, self._long_limit + 2e-3 * total_ms)

    def _standing(self, name: str, finals: dict[Entry, list[float]]) -> Record:
        trials = [entry.facts for entry in self._entries if entry.peer.name == name and "status" in entry.facts]
        by_name = {entry.peer.name: (entry, samples) for entry, samples in finals.items()}
        if name not in by_name:
            failures = [trial for trial in trials if trial["status"] != "verified"]
            first = failures[0] if failures else {"status": "untimed", "cause": self._conditions["error"]}
            return {"status": first["status"], "cause": first["cause"], "trials": trials}
        entry, samples = by_name[name]
        time_ms, spread = median_and_spread(samples)
        standing = entry.facts | {"status": "measured", "time_ms": time_ms, "spread": spread, "samples_ms": samples}
        for side, key in ((OURS, "ratio"), (UNTUNED, "untuned_ratio")):
            if name not in (OURS, side) and side in by_name:
                ratios = [theirs / ours for theirs, ours in zip(samples, by_name[side][1], strict=True)]
                standing[key], standing[f"{key}_spread"] = median_and_spread(ratios)
        return standing | {"trials": trials}
