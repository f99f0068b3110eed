"""Writing a report's three files. Their names are fixed, so nothing in a record has a say in where they go."""

from pathlib import Path

from ptxgen.errors import InputError
from ptxgen.files import write_files
from ptxgen.report.page import HTML_OPENING, page
from ptxgen.report.results import Results
from ptxgen.report.tables import CSV_OPENING, MARKDOWN_OPENING, csv_text, markdown

_FILES = {
    "report.html": (HTML_OPENING, page),
    "report.md": (MARKDOWN_OPENING, markdown),
    "report.csv": (CSV_OPENING, csv_text),
}


def write_report(results: Results, folder: Path) -> list[Path]:
    """Replaces an earlier report, which it knows by how each file begins, and nothing else."""
    for name, (opening, _) in _FILES.items():
        path = folder / name
        if (path.exists() or path.is_symlink()) and not _begins_with(path, opening):
            raise InputError(f"{path}: ptxgen report did not write this; move it, or name another folder with --out")
    files = {folder / name: text_of(results) for name, (_, text_of) in _FILES.items()}
    write_files(files)
    return list(files)


def _begins_with(path: Path, opening: str) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(len(opening)) == opening
