"""Writing a report's three files. Their names are fixed, so nothing in a record has a say in where they go."""

import re
from pathlib import Path

from ptxgen.common.output import opens_with, write_files
from ptxgen.tune.report.page import HTML_OPENING, page
from ptxgen.tune.report.results import Results
from ptxgen.tune.report.tables import CSV_OPENING, MARKDOWN_OPENING, csv_text, markdown

_FILES = {"report.html": page, "report.md": markdown, "report.csv": csv_text}
_IS_REPORT = opens_with(*map(re.escape, (HTML_OPENING, MARKDOWN_OPENING, CSV_OPENING)))


def write_report(results: Results, folder: Path, force: bool = False) -> list[Path]:
    files = {folder / name: text_of(results) for name, text_of in _FILES.items()}
    write_files(files, _IS_REPORT, force)
    return list(files)
