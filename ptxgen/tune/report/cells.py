"""What the page and the Markdown both say: rows for people, by heading, and the notes around them."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from ptxgen.tune.report.results import StoredSearch
from ptxgen.tune.report.trial import StoredTrial
from ptxgen.tune.trial import Basis

Row = dict[str, str]

SIGNATURE = "Written by ptxgen report, which replaces this file when it runs again."
_LONGEST = 240


def clipped(text: str, longest: int = _LONGEST) -> str:
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def figure(value: float | None, digits: int = 3) -> str:
    """At least `digits` significant ones, with no exponent where a real result could lie."""
    if value is None:
        return ""
    exponent = int(f"{value:.{digits - 1}e}".split("e")[1])
    return f"{value:,.{max(0, digits - 1 - exponent)}f}" if -7 < exponent < 12 else f"{value:.{digits - 1}e}"


def by_basis(searches: Sequence[StoredSearch]) -> list[tuple[Basis, list[StoredSearch]]]:
    return [(basis, list(group)) for basis, group in groupby(searches, lambda search: search.basis)]


def title(search: StoredSearch) -> str:
    return f"{clipped(search.name, 80)} {clipped(search.problem.shape)}"


def description(search: StoredSearch) -> str:
    spec = search.problem.spec
    return clipped(f"{spec['op']} {search.problem.options} {spec['target']}")


def basis_notes(basis: Basis, searches: Sequence[StoredSearch]) -> list[str]:
    notes = [] if basis.measured else ["These times come from a cost model: use them to rank, not to predict."]
    if any(search.best and not search.winner for search in searches):
        notes.append("Where no run has settled a winner, the trial shown is only the fastest verified one.")
    return notes


def search_notes(search: StoredSearch) -> list[str]:
    notes = []
    for tool in ("driver", "assembler"):
        names = sorted({getattr(trial, tool) for trial in search.trials} - {None})
        if names:
            mixed = " (the CSV says which for each trial)" * (len(names) > 1)
            notes.append(f"{tool.capitalize()}: {clipped(', '.join(names))}{mixed}.")
    if any(trial.cold is False for trial in search.trials):
        notes.append("The operands are so small that they stayed in L2.")
    if search.stale:
        notes.append(f"Left out: {counted(search.stale, 'stale trial')} of other code, or another driver or assembler.")
    return notes


def winner_row(search: StoredSearch) -> Row:
    return (
        {"spec": clipped(search.name, 80), "shape": clipped(search.problem.shape)}
        | _speeds(search.best, search.basis)
        | {"result": search.standing, "trials": f"{len(search.trials):,}", "failed": f"{len(search.failures):,}"}
        | {"problem": description(search), "kernel": clipped(str(search.best.config)) if search.best else ""}
    )


class TrialTable(NamedTuple):
    caption: str
    rows: list[Row]
    of_failures: bool


def trial_tables(search: StoredSearch, most: int) -> Iterator[TrialTable]:
    """The `most` fastest trials, and the first `most` failures."""
    passed, failures = [trial for trial in search.ranked if not trial.failed], search.failures
    if fastest := [trial for rank, trial in enumerate(passed) if rank < most or trial is search.best]:
        yield _trial_table(search, "Fastest first", fastest, len(passed))
    if failures:
        yield _trial_table(search, "Failures", failures[:most], len(failures))


def _trial_table(search: StoredSearch, opening: str, shown: Sequence[StoredTrial], total: int) -> TrialTable:
    """For a narrower table, settings that all its rows share go in the caption."""
    keys = list(dict.fromkeys(key for trial in shown for key in trial.config.settings))
    varied = [key for key in keys if len({trial.config.settings.get(key) for trial in shown}) > 1]
    same = " ".join(f"{key}={shown[0].config.settings[key]}" for key in keys if key not in varied)
    caption = f"{opening}, with {clipped(same)}." if same else f"{opening}."
    if total > len(shown):
        caption += f" These are {len(shown)} of {total:,}; the others are in report.csv."
    rows = without_empty_columns([_trial_row(trial, search, varied) for trial in shown])
    return TrialTable(caption, rows, shown[0].failed)


def without_empty_columns(rows: list[Row]) -> list[Row]:
    """Every row has the same headings."""
    used = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    return [{heading: row[heading] for heading in used} for row in rows]


def _trial_row(trial: StoredTrial, search: StoredSearch, keys: Sequence[str]) -> Row:
    sizes = {"registers": trial.registers, "spilled": trial.spill_bytes, "shared bytes": trial.shared}
    return (
        {"trial": str(trial.place)}
        | {clipped(key, 40): clipped(trial.config.settings.get(key, ""), 40) for key in keys}
        | _speeds(trial, search.basis)
        | {heading: "" if size is None else f"{size:,.0f}" for heading, size in sizes.items()}
        | {"max error": "" if trial.max_error is None else f"{trial.max_error:.1e}"}
        | {"status": search.standing if trial is search.best else trial.status, "cause": clipped(trial.cause or "")}
        | {"note": "" if trial.failed else clipped(_remarks(trial, search.basis))}
    )


def _speeds(trial: StoredTrial | None, basis: Basis) -> Row:
    about = basis.prefix
    headings = f"{about}ms", "spread", f"{about}TFLOP/s", f"{about}GB/s", f"{about}roofline"
    if trial is None:
        return dict.fromkeys(headings, "")
    spread = "" if trial.spread is None else f"{trial.spread:.1%}"
    share = "" if trial.roofline_share is None else f"{figure(100 * trial.roofline_share, 2)}%"
    texts = figure(trial.time_ms, 4), spread, figure(trial.tflops), figure(trial.gigabytes_per_second), share
    return dict(zip(headings, texts, strict=True))


def _remarks(trial: StoredTrial, basis: Basis) -> str:
    earlier = f", first {basis.prefix}{figure(trial.first_ms, 4)} ms" if trial.first_ms else ""
    remarks = {
        f"finalist{earlier}": trial.stage == "final",
        "timed briefly": trial.stage == "screened",
        "passed edge cases": trial.confirmed,
        f"same code as {trial.same_code_as}": trial.same_code_as,
    }
    return "; ".join(remark for remark, holds in remarks.items() if holds)
