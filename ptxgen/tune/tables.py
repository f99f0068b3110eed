"""Result tables. Every time in them says whether it was measured or estimated."""

import csv
import io
from collections.abc import Mapping, Sequence

from ptxgen.common.files import markdown_text, printable
from ptxgen.opdef.family import setting_text
from ptxgen.ptx.targets import Target
from ptxgen.tune.trial import Basis, Standings, Trial, TrialResult

TABLE_FORMAT = 1


def cells(trial: Trial, basis: Basis) -> dict[str, str]:
    """One row for people, by heading."""

    def figure(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    about = basis.prefix
    row = {key: setting_text(value) for key, value in trial.candidate.settings().items()}
    row |= {f"{about}ms": figure(trial.time_ms, ".4g"), f"{about}TFLOP/s": figure(trial.tflops, ".1f")}
    row[f"{about}GB/s"] = figure(trial.gigabytes_per_second, ".0f")
    if basis.measured:
        row["spread"] = figure(trial.spread, ".1%")
    row |= {
        "registers": figure(trial.registers, "d"),
        "spilled": figure(trial.spill_bytes, "d"),
        "shared": str(trial.shared),
    }
    cause = f": {trial.cause}" if trial.cause else ""
    if basis.measured:
        row["timing"] = "shared" if trial.same_code_as else (trial.time_ms and trial.stage) or ""
    return row | {"max error": figure(trial.max_error, ".1e"), "status": trial.status + cause}


def rows_of(trials: Sequence[Trial], basis: Basis) -> list[dict[str, str]]:
    blank = _blank_settings(trials)
    return [blank | cells(trial, basis) for trial in trials]


def _blank_settings(trials: Sequence[Trial]) -> dict[str, str]:
    """Families have different keys, and all of them belong before the figures."""
    return {key: "" for trial in trials for key in trial.candidate.settings()}


def markdown_table(name: str, target: Target, basis: Basis, standings: Sequence[Standings]) -> str:
    lines = [f"# {markdown_text(name)}", "", f"Target {target.name}. Times are **{markdown_text(str(basis))}**."]
    if not basis.measured:
        lines.append("They come from a cost model. The verified rows ran on the emulator, on small shapes.")
    for each in standings:
        rows = rows_of(each.trials, basis)
        lines += ["", f"## {markdown_text(str(each.shape))}", ""]
        if any(trial.cold is False for trial in each.trials):
            lines += ["The operands are so small that they stayed in L2.", ""]
        lines += markdown_rows(rows)
    return "\n".join(lines) + "\n"


def markdown_rows(rows: Sequence[Mapping[str, str]]) -> list[str]:
    """The lines of one table, with a column for each key of any row."""
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    lines = [f"| {' | '.join(headings)} |", f"|{'---|' * len(headings)}"]
    return lines + [f"| {' | '.join(markdown_text(row.get(heading, '')) for heading in headings)} |" for row in rows]


def csv_table(name: str, target: Target, basis: Basis, standings: Sequence[Standings]) -> str:
    blank = _blank_settings([trial for each in standings for trial in each.trials])
    rows = [
        {"format": TABLE_FORMAT, "spec": name, "target": target.name, "basis": basis.kind, "gpu": basis.gpu}
        | {"shape": str(trial.shape), "winner": setting_text(trial is each.winner)}
        | blank
        | {key: setting_text(value) for key, value in trial.candidate.settings().items()}
        | csv_figures(trial)
        for each in standings
        for trial in each.trials
    ]
    return csv_rows(rows)


def csv_figures(trial: TrialResult, **other_rates: float | None) -> dict[str, object]:
    """The columns that table.csv and report.csv share."""
    return {
        "time_ms": trial.time_ms,
        "spread": trial.spread,
        "tflops": trial.tflops,
        "gb_per_s": trial.gigabytes_per_second,
        **other_rates,
        "registers": trial.registers,
        "spill_bytes": trial.spill_bytes,
        "shared_bytes": trial.shared,
        "max_error": trial.max_error,
        "status": trial.status,
        "cause": trial.cause,
    }


def csv_rows(rows: Sequence[Mapping[str, object]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _spreadsheet(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def _spreadsheet(value: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    if isinstance(value, float):
        return f"{value:.6g}"
    if not isinstance(value, str):
        return value
    text = printable(value.replace("\n", " "))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
