"""The command line: arguments and output, a file to each command.

A command imports what it needs when it runs, so that `emit` starts without NumPy or CUDA.
"""

import gc
from typing import Annotated

import typer

from ptxgen import __version__
from ptxgen.cli.bench import bench
from ptxgen.cli.emit import emit
from ptxgen.cli.inspect import inspect
from ptxgen.cli.lint import lint
from ptxgen.cli.report import report
from ptxgen.cli.run import run
from ptxgen.cli.tune import tune
from ptxgen.cli.verify import verify

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (emit, verify, tune, report, bench, run, lint, inspect):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"ptxgen {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Turn a YAML kernel spec into PTX, verify it, and tune it.

    Exit status: 0 fine, 1 a check failed, 2 unusable input or environment.
    """


def main() -> None:
    # Generating and parsing make many small objects and few cycles, so frequent collections would be wasted.
    gc.set_threshold(100_000)
    try:
        app(prog_name="ptxgen")
    finally:
        gc.freeze()  # the collections at exit would take an eighth of `emit`'s time
