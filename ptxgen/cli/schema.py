import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from ptxgen.cli.common import Force, Plugins, clear_errors, note
from ptxgen.common.output import opens_with, write_files

_IS_SCHEMA = opens_with(r'\{\s*"\$schema": ".*",\s*"title": "ptxgen spec",')


def schema(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE.schema.json", help="Write it there.")
    ] = None,
    force: Force = False,
    plugins: Plugins = None,
    _: Annotated[bool, typer.Option("--json", help="Changes nothing: the schema is one JSON object.")] = False,
) -> None:
    """Print the JSON Schema of a spec, for an editor to complete and check it.

    \b
    Example:
      ptxgen schema -o ptxgen.schema.json

    \b
    Then name that file in a YAML spec's first line, or in a JSON spec's key:
      # yaml-language-server: $schema=ptxgen.schema.json
      "$schema": "ptxgen.schema.json"
    """
    from ptxgen.spec.editor_schema import editor_schema

    with clear_errors(as_json=False, plugins=plugins):
        text = json.dumps(editor_schema(), indent=2) + "\n"
        if output is None or str(output) == "-":
            sys.stdout.write(text)
        else:
            write_files({output: text}, _IS_SCHEMA, force)
            note(f"wrote {output}")
