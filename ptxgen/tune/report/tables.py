"""The CSV, which has every trial, and the Markdown, which has the fastest trials and the failures."""

from collections.abc import Iterator, Sequence

from ptxgen.common.files import markdown_text, printable
from ptxgen.opdef.family import setting_text
from ptxgen.tune.report import cells
from ptxgen.tune.report.results import Results, StoredSearch
from ptxgen.tune.tables import csv_figures, csv_rows, markdown_rows

CSV_FORMAT = 1
CSV_OPENING = "format,basis,gpu,spec,op,target,shape,options,"
MARKDOWN_OPENING = f"<!-- {cells.SIGNATURE} -->\n"
_MARKDOWN_TRIALS, _MARKDOWN_SHAPES = 50, 250  # the shapes are those of one basis with tables of their own


def csv_text(results: Results) -> str:
    return csv_rows([row for search in results.searches for row in _csv_rows(search)])


def _csv_rows(search: StoredSearch) -> Iterator[dict[str, object]]:
    problem = search.problem
    head = {"format": CSV_FORMAT, "basis": search.basis.kind, "gpu": search.basis.gpu, "spec": search.name}
    head |= {"op": problem.spec["op"], "target": problem.spec["target"]}
    head |= {"shape": problem.shape, "options": problem.options}
    for trial in search.ranked:
        yield {
            **head,
            "trial": trial.place,
            "best": search.standing if trial is search.best else None,
            **csv_figures(trial, roofline_share=trial.roofline_share),
            "stage": trial.stage,
            "first_ms": trial.first_ms,
            "confirmed": _flag(trial.confirmed),
            "cold": _flag(trial.cold),
            "same_code_as": trial.same_code_as,
            "driver": trial.driver,
            "assembler": trial.assembler,
            "code_hash": trial.code_hash,
            "run": trial.run,
            **{f"kernel.{printable(key)}": value for key, value in trial.config.settings.items()},
        }


def _flag(value: bool | None) -> str | None:
    return None if value is None else setting_text(value)


def markdown(results: Results) -> str:
    blocks = ["# Tuning report", *(f"- {markdown_text(reason)}" for reason in results.skipped)]
    for basis, searches in cells.by_basis(results.searches):
        blocks += [f"## {markdown_text(cells.clipped(basis.heading))}", " ".join(cells.basis_notes(basis, searches))]
        blocks.append(_table(cells.without_empty_columns([cells.winner_row(search) for search in searches])))
        if len(searches) > _MARKDOWN_SHAPES:
            blocks.append(f"The trials of the first {_MARKDOWN_SHAPES} shapes follow; the others are in report.csv.")
        for search in searches[:_MARKDOWN_SHAPES]:
            about = [f"{cells.clipped(basis.heading)}: {cells.description(search)}.", *cells.search_notes(search)]
            blocks += [f"### {markdown_text(cells.title(search))}", markdown_text(" ".join(about))]
            for table in cells.trial_tables(search, _MARKDOWN_TRIALS):
                blocks += [markdown_text(table.caption), _table(table.rows)]
    return MARKDOWN_OPENING + "\n\n".join(filter(None, blocks)) + "\n"


def _table(rows: Sequence[cells.Row]) -> str:
    headings = [markdown_text(heading) for heading in rows[0]]  # some are a record's own keys
    return "\n".join(markdown_rows([dict(zip(headings, row.values(), strict=True)) for row in rows]))
