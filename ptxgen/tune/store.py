"""The results folder. docs/tuning.md describes its files.

Estimates and each GPU's measurements have folders of their own, so that one never replaces or mixes with another.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml

from ptxgen import __version__
from ptxgen.errors import InputError
from ptxgen.files import file_stem, printable, write_files
from ptxgen.ops import Shape
from ptxgen.ptx.targets import Target
from ptxgen.spec.emit import full_spec
from ptxgen.tune.tables import csv_table, markdown_table
from ptxgen.tune.trial import Basis, Standings, Trial

RECORD_FORMAT = 1


class Store:
    def __init__(self, results: Path, name: str, target: Target, basis: Basis) -> None:
        self._name, self._target, self._basis = name, target, basis
        self.folder = (
            results / file_stem(name) / file_stem(f"{basis.kind}-{basis.gpu if basis.measured else target.name}")
        )
        self._records = self.folder / "trials.jsonl"
        self._run = datetime.now(UTC).isoformat(timespec="microseconds")
        read_records(self._records)  # refuses a newer format before anything is added to it

    def append(self, trial: Trial) -> None:
        append_record(self._records, self._record(trial))

    def publish(self, standings: Sequence[Standings]) -> list[Path]:
        """Write the tables and each shape's winner. A run that lacks a winner leaves the last good run's in place."""
        stem = "table" if all(each.winner for each in standings) else "failed"
        files = {
            self.folder / f"{stem}.md": markdown_table(self._name, self._target, self._basis, standings),
            self.folder / f"{stem}.csv": csv_table(self._name, self._target, self._basis, standings),
        }
        for winner in (each.winner for each in standings if each.winner):
            spec = yaml.safe_dump(
                full_spec(self._name, winner.candidate, [winner.shape]), sort_keys=False, default_flow_style=None
            )
            heading = printable(f"# The best of ptxgen tune at {winner.time_ms:.4g} ms: {self._basis}.")
            files[self.folder / f"winner-{_label(winner.shape)}.yaml"] = f"{heading}\n{spec}"
        write_files(files)
        return [self._records, *files]

    def _record(self, trial: Trial) -> dict[str, Any]:
        basis, facts = (
            self._basis,
            {key: value for key, value in vars(trial).items() if key not in ("candidate", "shape")},
        )
        head = {"format": RECORD_FORMAT, "run": self._run, "ptxgen": __version__}
        context = {"basis": basis.kind, "gpu": basis.gpu, "driver": basis.driver}
        return head | context | {"spec": full_spec(self._name, trial.candidate, [trial.shape])} | facts


def append_record(path: Path, record: dict[str, Any]) -> None:
    line = json.dumps(record, allow_nan=False).encode() + b"\n"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b", buffering=0) as file:
            if file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                line = line if file.read(1) == b"\n" else b"\n" + line  # the last write may have been cut off
            file.write(line)
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from error


def read_records(path: Path, newest: int = RECORD_FORMAT) -> list[dict[str, Any]]:
    """Every whole record of a file, oldest first. One of a format after `newest` is refused."""
    try:
        lines = path.read_bytes().splitlines()
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error
    records = []
    for number, line in enumerate(lines, start=1):
        try:
            record = json.loads(line)
        except ValueError:
            continue  # cut off by a kill
        if not isinstance(record, dict) or record.get("format") not in range(1, newest + 1):
            raise InputError(f"{path}:{number}: this ptxgen reads records up to format {newest}; upgrade it")
        records.append(record)
    return records


def _label(shape: Shape) -> str:
    m, n, k, *others = shape.to_dict().items()
    label = f"{m[1]}x{n[1]}x{k[1]}"
    return f"{label}-{hashlib.sha256(str(shape).encode()).hexdigest()[:8]}" if others else label
