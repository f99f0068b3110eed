"""The benchmark's files. docs/benchmarks.md describes them."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path

from ptxgen.bench.comparison import RECORD_FORMAT, Record
from ptxgen.bench.suite import OURS, Suite
from ptxgen.bench.tables import csv_table, markdown_table
from ptxgen.common.files import file_stem
from ptxgen.common.journal import append_record, read_records
from ptxgen.common.output import check_replaceable, opens_with, write_files

RECORDS = "records.jsonl"
_IS_TABLE = opens_with(r"# .*\n\nTimes are measured on ", "format,suite,workload,gpu,")
_IS_PLOT = opens_with(r"(?s).PNG.{0,200}Matplotlib")


class BenchStore:
    def __init__(self, results: Path, gpu: str, force: bool = False) -> None:
        self.folder, self._force = results / folder_name(gpu), force
        self.records = self.folder / RECORDS
        read_records(self.records, RECORD_FORMAT)  # refuses a newer format before anything is added to it

    def check_files(self, suite: Suite) -> None:
        """Refuse now what could not be written after the timing."""
        names = (f"{file_stem(suite.name)}.{suffix}" for suffix in ("md", "csv", "png"))
        check_replaceable((self.folder / name for name in names), _is_own, self._force)

    def append(self, record: Record) -> None:
        append_record(self.records, record)

    def publish(self, suite: Suite, records: Sequence[Record], ceilings: Sequence[Record]) -> list[Path]:
        files = {self.folder / name: content for name, content in suite_files(suite, records, ceilings).items()}
        write_files(files, _is_own, self._force)
        return list(files)


def _is_own(path: Path) -> bool:
    """A plot does not say that ptxgen made it, so its table vouches for it."""
    if path.suffix != ".png":
        return _IS_TABLE(path)
    return _IS_PLOT(path) and (table := path.with_suffix(".md")).is_file() and _IS_TABLE(table)


def folder_name(gpu: str) -> str:
    return file_stem(f"bench-{gpu}")


def can_plot() -> bool:
    return importlib.util.find_spec("matplotlib") is not None


def suite_files(suite: Suite, records: Sequence[Record], ceilings: Sequence[Record]) -> dict[str, str | bytes]:
    """By name. A run in which ours lacks a time has names of its own, and so leaves the last whole run's in place."""
    whole = all(record["peers"][OURS]["status"] == "measured" for record in records)
    stem = "failed-" * (not whole) + file_stem(suite.name)
    files: dict[str, str | bytes] = {
        f"{stem}.md": markdown_table(suite, records, ceilings),
        f"{stem}.csv": csv_table(records),
    }
    if can_plot():
        from ptxgen.bench.plot import plot

        files[f"{stem}.png"] = plot(suite, records)
    return files
