"""One HTML page that needs nothing else. Its size is bounded, and it says what it leaves to the CSV."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, tostring

from ptxgen.tune.report import cells, plots
from ptxgen.tune.report.markup import add
from ptxgen.tune.report.results import Results, StoredSearch
from ptxgen.tune.report.style import STYLE

HTML_OPENING = f"<!doctype html>\n<!-- {cells.SIGNATURE} -->\n"
LISTED, DETAILED = 500, 40  # shapes: in the winners' tables, and with plots and a table of their own
_UNFOLDED, _TRIALS, _REASONS = 3, 15, 20
_WORDY = ("spec", "shape", "problem", "kernel", "result", "family", "status", "cause", "note")


def page(results: Results) -> str:
    root = Element("html", lang="en")
    head, body = add(root, "head"), add(root, "body")
    add(head, "meta", charset="utf-8")
    add(head, "meta", http_equiv="Content-Security-Policy", content="default-src 'none'; style-src 'unsafe-inline'")
    add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    add(head, "title", "Tuning report")
    add(head, "style").text = STYLE
    _introduction(body, results)

    listed = results.searches[:LISTED]
    groups, palette, first = cells.by_basis(listed), plots.Palette(listed), 1
    if len(groups) > 1:
        contents = add(body, "nav")
        for index, (basis, _) in enumerate(groups):
            add(contents, "a", cells.clipped(basis.heading), href=f"#source-{index}")
    for index, (basis, searches) in enumerate(groups):
        section, numbered = add(body, "section", id=f"source-{index}"), list(enumerate(searches, start=first))
        add(section, "h2", cells.clipped(basis.heading), basis.kind)
        _remark(section, " ".join(cells.basis_notes(basis, searches)))
        _winners_table(section, numbered)
        plots.winners(section, numbered, palette)
        for number, search in numbered:
            if number <= DETAILED:
                _details(section, number, search, palette, unfolded=number - first < _UNFOLDED)
        first += len(searches)
    return f"{HTML_OPENING}{tostring(root, encoding='unicode', method='html')}\n"


def _introduction(body: Element, results: Results) -> None:
    searches = results.searches
    trials = cells.counted(sum(len(search.trials) for search in searches), "trial")
    summary = f"{trials} on {cells.counted(len(searches), 'shape')}. Every trial is in report.csv."
    if len(searches) > DETAILED:
        summary += f" This page has the trials of the first {DETAILED} shapes"
        summary += f" and the best of the first {LISTED}." if len(searches) > LISTED else " and the best of each."
        summary += " Report on one spec's folder to see the others."
    add(body, "h1", "Tuning report")
    _remark(body, summary)
    if results.skipped:
        reasons = add(body, "ul", css="skipped")
        for reason in results.skipped[:_REASONS]:
            add(reasons, "li", reason)
        if len(results.skipped) > _REASONS:
            add(reasons, "li", f"report.md has {len(results.skipped) - _REASONS:,} more of these.")


def _winners_table(parent: Element, numbered: Sequence[tuple[int, StoredSearch]]) -> None:
    rows = cells.without_empty_columns([{"#": str(number)} | cells.winner_row(search) for number, search in numbered])
    for (number, _), line in zip(numbered, _table(parent, rows), strict=True):
        if number <= DETAILED:
            name, line[1].text = line[1].text, None
            add(line[1], "a", name or "", href=f"#shape-{number}")


def _details(parent: Element, number: int, search: StoredSearch, palette: plots.Palette, unfolded: bool) -> None:
    details = add(parent, "details", **({"open": ""} if unfolded else {}))
    summary = add(details, "summary")
    add(summary, "b", f"{number}. {cells.title(search)}")
    add(summary, "span", cells.description(search), "quiet")
    # A browser unfolds the details to reach a link's target inside them.
    about = [f"{cells.clipped(search.basis.heading)}.", *cells.search_notes(search)]
    add(details, "p", " ".join(about), "quiet", id=f"shape-{number}")
    if any(trial.time_ms for trial in search.trials):
        drawn = plots.SearchPlots(search, palette)
        drawn.progress(details)
        drawn.effects(details)
    for table in cells.trial_tables(search, _TRIALS):
        add(details, "p", table.caption, "caption")
        for row, line in zip(table.rows, _table(details, table.rows), strict=True):
            if table.of_failures or row["status"] == search.standing:
                line.set("class", "failed" if table.of_failures else "leader")


def _table(parent: Element, rows: Sequence[cells.Row]) -> Element:
    """Gives its body, whose children are the rows."""
    table = add(add(parent, "div", css="scroll"), "table")
    classes = [heading if heading in _WORDY else "" for heading in rows[0]]
    head, body = add(add(table, "thead"), "tr"), add(table, "tbody")
    for heading, css in zip(rows[0], classes, strict=True):
        add(head, "th", heading, css)
    for row in rows:
        line = add(body, "tr")
        for value, css in zip(row.values(), classes, strict=True):
            add(line, "td", value, css)
    return body


def _remark(parent: Element, text: str) -> None:
    if text:
        add(parent, "p", text, "quiet")
