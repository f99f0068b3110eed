from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ptxgen.cli.common import Json, Paths, TargetName, clear_errors, note, print_json
from ptxgen.files import printable, write_files


def inspect(
    paths: Paths = None,
    target: TargetName = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE.md", help="Write a Markdown table.")
    ] = None,
    as_json: Json = False,
) -> None:
    """With no GPU: registers, spills, shared memory, occupancy, the main loop, bank conflicts and the roofline.

    Example: ptxgen inspect configs/gemm.yaml --target sm_90
    """
    from ptxgen.inspection import inspect_spec
    from ptxgen.inspection.tables import facts, markdown
    from ptxgen.ptx.targets import get_target
    from ptxgen.spec import load_specs

    with clear_errors(as_json):
        wanted = None if target is None else get_target(target)
        reports = [inspect_spec(spec, wanted) for spec in load_specs(paths or [], lambda spec: spec.choose(wanted))]
        for skipped in dict.fromkeys(each for report in reports for each in report.skipped):
            note(skipped)
        if output is not None:
            write_files({output: markdown(reports)})
            note(f"wrote {output}")
        if as_json:
            print_json({"ok": True, "specs": [asdict(report) for report in reports]})
            return
        for report in reports:
            print(printable(report.spec))
            print("".join(f"  {label + ':':<16}{value}\n" for label, value in facts(report)))
