"""The results folder. docs/tuning.md describes its files.

Estimates and each GPU's measurements have folders of their own, so that one never replaces or mixes with another.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml

from ptxgen import __version__
from ptxgen.common.files import file_stem, printable
from ptxgen.common.journal import append_record, refuse_foreign
from ptxgen.common.output import check_replaceable, opens_with, write_files
from ptxgen.errors import InputError
from ptxgen.opdef import Candidate, Shape
from ptxgen.opdef.gpus import Gpu
from ptxgen.ptx.targets import Target
from ptxgen.spec import Spec, load_spec
from ptxgen.spec.emit import full_spec
from ptxgen.spec.history import History, KernelHistory, kernel_key, place_name
from ptxgen.spec.trial_records import RECORD_FORMAT, RECORDS, sound_records
from ptxgen.spec.winners import confirmed_kernels, found_wrong, winner_name
from ptxgen.tune.tables import csv_table, markdown_table
from ptxgen.tune.trial import RESULT_KEYS, Basis, Standings, Trial

_NEEDED = set(RESULT_KEYS) - {"source"}  # without it, a trial's code is generated again to be compared
_IS_WINNER = opens_with("# The best of ptxgen tune at")
_IS_TABLE = opens_with(r"# .*\n\nTarget \w+\. Times are \*\*", r"format,spec,target,basis,gpu,|\n\Z")


class Store:
    def __init__(
        self, results: Path, name: str, target: Target, basis: Basis, model: Gpu | None = None, force: bool = False
    ) -> None:
        self._name, self._target, self._basis, self._model = name, target, basis, model
        self.folder = results / file_stem(name) / place_name(basis.kind, basis.gpu, target.name)
        self._force = force
        self._records = self.folder / RECORDS
        self._run = datetime.now(UTC).isoformat(timespec="microseconds")
        self._earlier: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
        # This refuses a newer format, or a file that is not ours, before anything is added to it.
        for record in sound_records(self._records, refuse_foreign(self._records)):
            if [record.get(key) for key in ("basis", "gpu", "driver")] == [basis.kind, basis.gpu, basis.driver]:
                self._earlier[kernel_key(record["spec"])].append(record)
        self._history = History(results, strict=False)

    def check_files(self, shapes: Sequence[Shape]) -> None:
        """Refuse now what could not be written after the search."""
        check_replaceable((self.folder / winner_name(shape) for shape in shapes), _IS_WINNER, self._force)
        check_replaceable((self.folder / name for name in ("table.md", "table.csv")), _IS_TABLE, self._force)

    def stored(self, candidates: Sequence[Candidate], shape: Shape) -> list[list[Trial]]:
        """For each candidate that earlier runs have tried on this GPU and driver, its trials from the oldest on."""
        found = []
        for candidate in candidates if self._earlier else ():
            records = self._earlier.get(kernel_key(self._spec(candidate, shape)), [])
            if trials := [_trial(candidate, shape, record) for record in records if _is_whole(record)]:
                found.append(trials)
        return found

    def winners(self, spec: Spec) -> list[Candidate]:
        """What `emit --results` could give for a spec of one shape on this GPU, whichever spec it was tuned for."""
        with suppress(InputError):  # a damaged winner's file must not stop the tuning that would replace it
            found = confirmed_kernels(spec, spec.shapes[0], self._history, self._target)
            return [each.candidate for each in found if each.entry.place == self.folder.name]
        return []

    def fault(self, trial: Trial) -> KernelHistory | None:
        """Where its code has been found wrong, on any shape and under any name."""
        return self._history.fault(self._spec(trial.candidate, trial.shape), trial.code_hash, self._run)

    def append(self, trial: Trial, **more: Any) -> None:
        append_record(self._records, record := self._record(trial) | more)
        self._history.add(self._records, record)

    def save_winner(self, winner: Trial | None) -> None:
        if winner:
            self.append(winner, winner=True)
            heading = printable(f"# The best of ptxgen tune at {winner.time_ms:.4g} ms: {self._basis}.")
            text = yaml.safe_dump(self._spec(winner.candidate, winner.shape), sort_keys=False, default_flow_style=None)
            write_files({self.folder / winner_name(winner.shape): f"{heading}\n{text}"}, _IS_WINNER, self._force)

    def retract_wrong_winners(self) -> None:
        """A winner's file is a spec that can be emitted by itself, so one that has been found wrong loses its name."""
        for path in self.folder.glob("winner-*.yaml") if self._history.faults else ():
            with suppress(InputError, OSError):
                tuned = load_spec(path)
                entry = self._history.find(self._records, full_spec(tuned.name, kernel := tuned.choose(), tuned.shapes))
                if entry and found_wrong(self._history, entry, kernel):
                    write_files({path.with_name(f"failed-{path.name}"): path.read_bytes()}, _IS_WINNER, self._force)
                    path.unlink()

    def publish(self, standings: Sequence[Standings], whole: bool = True) -> list[Path]:
        """Write the tables. A run that lacks a winner leaves the last good run's in place."""
        stem = "table" if whole and all(each.winner for each in standings) else "failed"
        files = {
            self.folder / f"{stem}.md": markdown_table(self._name, self._target, self._basis, standings),
            self.folder / f"{stem}.csv": csv_table(self._name, self._target, self._basis, standings),
        }
        write_files(files, _IS_TABLE, self._force)
        winners = (self.folder / winner_name(each.shape) for each in standings if each.winner)
        return [path for path in (self._records, *files, *winners) if path.exists()]

    def _spec(self, candidate: Candidate, shape: Shape) -> dict[str, Any]:
        return full_spec(self._name, candidate, [shape])

    def _record(self, trial: Trial) -> dict[str, Any]:
        basis, candidate, shape = self._basis, trial.candidate, trial.shape
        head = {"format": RECORD_FORMAT, "run": self._run, "ptxgen": __version__}
        context = {"basis": basis.kind, "gpu": basis.gpu, "driver": basis.driver}
        flops, moved = trial.work
        problem = {"spec": self._spec(candidate, shape), "flops": flops, "bytes": moved}
        problem["floor_ms"] = self._model and 1e3 * max(candidate.roofline(shape, self._model))
        return head | context | problem | {key: getattr(trial, key) for key in RESULT_KEYS}


def _is_whole(record: dict[str, Any]) -> bool:
    """One that an older release wrote, or that was edited, says too little to be relied on. It is tried again."""
    return record.keys() >= _NEEDED and (record["status"] == "verified") == bool(record["time_ms"])


def _trial(candidate: Candidate, shape: Shape, record: dict[str, Any]) -> Trial:
    return Trial(candidate=candidate, shape=shape, **{key: record[key] for key in RESULT_KEYS if key in record})
