"""Files of one JSON object to a line, each with its `format`. They are only appended to, so a kill costs a line."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from ptxgen.errors import InputError

Record: TypeAlias = dict[str, Any]
CUT_OFF, NO_FORMAT = "it was cut off, or is not JSON", "it has no format number"


def append_record(path: Path, record: Record) -> None:
    line = json.dumps(record, allow_nan=False).encode() + b"\n"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b", buffering=len(line) + 1) as file:
            if file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                line = line if file.read(1) == b"\n" else b"\n" + line  # the last write may have been cut off
            file.write(line)
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from error


def numbered_records(path: Path, newest: int, on_damage: Callable[[int, str], None]) -> Iterator[tuple[int, Record]]:
    """Oldest first. `on_damage` is given each other line's number and fault. A format after `newest` is refused."""
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, start=1):
                try:
                    record = _DECODER.decode(line.decode().removeprefix("\ufeff"))
                except (ValueError, RecursionError):
                    if line.strip():
                        on_damage(number, CUT_OFF)
                    continue
                version = record.get("format") if isinstance(record, dict) else None
                if type(version) is not int or version < 1:
                    on_damage(number, NO_FORMAT)
                elif version > newest:
                    reads = f"this ptxgen reads up to {newest}; upgrade ptxgen"
                    raise InputError(f"{path}:{number}: the record has format {version}, and {reads}")
                else:
                    yield number, record
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error


def read_records(path: Path, newest: int) -> list[Record]:
    """Every whole record, oldest first. A file that is of a later format, or is not ours, must not be added to."""
    return [record for _, record in numbered_records(path, newest, refuse_foreign(path))]


def refuse_foreign(path: Path) -> Callable[[int, str], None]:
    """An `on_damage` that lets a line that was cut off pass."""

    def on_damage(number: int, fault: str) -> None:
        if fault == NO_FORMAT:
            raise InputError(f"{path}:{number}: this is not a record of ptxgen, since {fault}; move the file away")

    return on_damage


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


_DECODER = json.JSONDecoder(parse_constant=_refuse)
