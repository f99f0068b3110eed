"""Tables and progress bars. Nothing here reads markup, so a user's text is shown as it is."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from ptxgen.files import printable

_COLOURS = {"ok": "green", "verified": "green", "FAILED": "bold red", "not run": "yellow", "unverified": "dim"}
_UNLIMITED = 10_000


def print_table(title: str, rows: Sequence[Mapping[str, str]]) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _UNLIMITED
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(Text(heading), overflow="fold")
    for row in rows:
        values = (row.get(heading, "") for heading in headings)
        table.add_row(*(Text(printable(value), _COLOURS.get(value, "")) for value in values))
    console.print(Text(printable(title), "bold"), soft_wrap=True)
    console.print(table)
    console.print()


@contextmanager
def progress_bar(name: str) -> Iterator[Callable[[str, int, int], None]]:
    """Gives a function of what is going on, the steps done and the steps in all. It shows only on a terminal."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(printable(name), total=None)
        yield lambda doing, done, total: bar.update(
            task, description=printable(f"{name} {doing}"), completed=done, total=total
        )
