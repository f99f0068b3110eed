"""From a folder of records to searches: which lines count, in what order they were tried, and which one won."""

import json
import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ptxgen.errors import InputError
from ptxgen.spec.trial_records import fastest, sound_records
from ptxgen.tune.report.problem import Problem
from ptxgen.tune.report.trial import Config, Trial

_PLACES = ("trials.jsonl", "*/trials.jsonl", "*/*/trials.jsonl")  # in a GPU's folder, a spec's, and the whole
_NAMED_LINES = 5  # of a file's damaged ones


class Source(NamedTuple):
    """Where times come from. Those of two sources are never in one table or plot."""

    basis: str
    gpu: str

    @property
    def measured(self) -> bool:
        return self.basis == "measured"

    @property
    def prefix(self) -> str:
        """For the unit of a time, or of a figure made from one."""
        return "" if self.measured else "est. "

    def __str__(self) -> str:
        return f"Measured on {self.gpu}" if self.measured else f"Estimates for {self.gpu}, not measured"


@dataclass(frozen=True)
class Search:
    """One problem on one GPU model."""

    source: Source
    problem: Problem
    trials: list[Trial]  # in the order of the search
    winner: Trial | None  # the best of those that runs have settled on
    stale: int  # trials that one of another code hash, driver or assembler has replaced

    @property
    def name(self) -> str:
        return str(self.problem.spec["name"])

    @cached_property
    def ranked(self) -> list[Trial]:
        """The winner, then the fastest first, with failures last. Ties keep the order of the search."""
        return sorted(self.trials, key=lambda each: (each is not self.winner, each.failed, each.time_ms or math.inf))

    @cached_property
    def best(self) -> Trial | None:
        return self.winner or next((each for each in self.ranked if each.status == "verified" and each.time_ms), None)

    @property
    def standing(self) -> str:
        """What `best` is."""
        return "winner" if self.winner else "fastest verified" if self.best else "none verified"

    @cached_property
    def failures(self) -> list[Trial]:
        return [each for each in self.trials if each.failed]


@dataclass
class Results:
    searches: list[Search] = field(default_factory=list)  # by source, measurements first
    skipped: list[str] = field(default_factory=list)  # each file or line that was left out, and why


def load_results(folder: Path) -> Results:
    """Raises only if there is nothing at all to report."""
    results = Results()
    for path in _record_files(folder):
        try:
            searches, skipped = _read(path)
        except InputError as refusal:
            searches, skipped = [], [str(refusal)]
        results.searches += searches
        results.skipped += skipped
    if not results.searches:
        raise InputError("\n".join([f"{folder}: there is no record here that can be reported", *results.skipped]))
    results.searches.sort(key=lambda search: (not search.source.measured, search.source.gpu))
    return results


def _record_files(folder: Path) -> list[Path]:
    if not folder.exists():
        raise InputError(f"{folder}: there is no such folder; run 'ptxgen tune' first, or name its --results folder")
    if not folder.is_dir():
        raise InputError(f"{folder}: that is a file; name the folder of results")
    if not (paths := sorted(path for place in _PLACES for path in folder.glob(place) if path.is_file())):
        raise InputError(f"{folder}: the folder holds no trials.jsonl; run 'ptxgen tune' first")
    return paths


class _Ledger:
    """The lines of one search so far. A trial is a configuration and a version."""

    def __init__(self, source: Source, problem: Problem) -> None:
        self.source, self.problem = source, problem
        self._latest: dict[tuple[Config, object], Trial] = {}  # in the order of their first lines
        self._current: dict[Config, object] = {}  # the version of each configuration's latest line
        self._winners: dict[tuple[Config, object], None] = {}  # oldest first

    def add(self, trial: Trial, winner: bool) -> None:
        key = trial.config, trial.version
        self._latest[key], self._current[key[0]] = trial, key[1]
        if winner or trial.failed:
            self._winners.pop(key, None)
        if winner and not trial.failed:
            self._winners[key] = None

    def search(self) -> Search:
        fresh = {key: trial for key, trial in self._latest.items() if self._current[key[0]] == key[1]}
        for place, trial in enumerate(fresh.values(), start=1):
            trial.place = place
        crowned = [fresh[key] for key in reversed(self._winners) if key in fresh]
        winner = fastest((each, each, each.race) for each in crowned) if crowned else None
        return Search(self.source, self.problem, list(fresh.values()), winner, len(self._latest) - len(fresh))


def _read(path: Path) -> tuple[list[Search], list[str]]:
    ledgers: dict[tuple[Source, str], _Ledger] = {}
    configs: dict[str, Config] = {}
    damage: list[str] = []
    ledger = None
    for record in sound_records(path, lambda number, fault: damage.append(f"{path}:{number}: left out: {fault}")):
        spec, source = record["spec"], (record["basis"], record["gpu"])
        kernel = spec.pop("kernel")
        if ledger is None or ledger.source != source or ledger.problem.spec != spec:  # most lines go on with a search
            key = Source(*source), json.dumps(spec, sort_keys=True)
            ledger = ledgers.setdefault(key, _Ledger(key[0], Problem(spec)))
        if (settings := repr(sorted(kernel.items()))) not in configs:
            configs[settings] = Config(kernel)
        ledger.add(Trial.of(record, configs[settings], ledger.problem), bool(record.get("winner")))
    if (more := len(damage) - _NAMED_LINES) > 0:
        damage[_NAMED_LINES:] = [f"{path}: damaged lines left out beyond those: {more:,}"]
    return [each.search() for each in ledgers.values()], damage
