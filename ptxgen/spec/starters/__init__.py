"""A commented spec for each op to start from, in a file named for it."""

import os
import re
from importlib.resources import files
from pathlib import Path

from ptxgen.errors import InputError, suggest
from ptxgen.output import opens_with, write_files
from ptxgen.ptx.targets import get_target
from ptxgen.spec.ops import OPS
from ptxgen.spec.schema import spelling


def op_named(word: str) -> str:
    if spelling(word) not in OPS:
        raise InputError(f"unknown op {word!r}; {suggest(word, OPS)}")
    return spelling(word)


def starter(op: str, target: str | None = None) -> str:
    text = files(__name__).joinpath(f"{op_named(op)}.yaml").read_text(encoding="utf-8")
    return text if target is None else re.sub(r"(?m)^# target: .*", f"target: {get_target(target).name}", text)


def write_starter(destination: str, op: str, target: str | None = None, force: bool = False) -> Path:
    """In a folder, the file is named for the op."""
    path = Path(destination)
    if destination.endswith(("/", os.sep)) or path.is_dir():
        path /= f"{op_named(op)}.yaml"
    if path.suffix.lower() not in (".yaml", ".yml"):
        way_out = f"to choose the op, say --op {destination}" if spelling(destination) in OPS else "end it in .yaml"
        raise InputError(f"{path} is not the name of a YAML file; {way_out}")
    write_files({path: starter(op, target)}, opens_with(), force)  # a starter is there to be edited, so none is ours
    return path
