"""The one place that writes files. A command replaces only an empty file or its own earlier output, unless forced."""

import os
import re
import shutil
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from ptxgen.errors import InputError

IsOwn: TypeAlias = Callable[[Path], bool]  # whether a file that exists is an earlier output of the same kind

_HEAD = 1 << 16  # characters, within which an output says what it is
_replacing = threading.Lock()  # so that two threads' sets of files are not mixed


def opens_with(*patterns: str) -> IsOwn:
    """For outputs that begin with one of these regular expressions, as every release's must go on doing."""

    def is_own(path: Path) -> bool:
        with path.open(encoding="utf-8", errors="replace") as file:  # a checkout may have changed its line ends
            head = file.read(_HEAD)
        return any(re.match(pattern, head) for pattern in patterns)

    return is_own


def check_replaceable(paths: Iterable[Path], is_own: IsOwn, force: bool = False) -> None:
    """For a command that would otherwise learn of a refusal only after long work."""
    if not isinstance(force, bool):  # "false" would be true
        raise InputError(f"force must be True or False, not {force!r}")
    paths = list(paths)
    try:
        for path in (path for path in paths if path.exists() and not path.is_file()):
            raise InputError(f"{path}: cannot write it: it is not a regular file")
        for path in (path for path in paths if os.path.lexists(path) and not force):
            if not path.exists() or (path.stat().st_size and not is_own(path)):
                way_out = "move it, write elsewhere, or add --force to replace it"
                raise InputError(f"{path} already exists, and is not an earlier output of this command; {way_out}")
    except OSError as error:
        raise InputError(f"{error.filename}: cannot write it: {error.strerror}") from error


def write_files(contents: Mapping[Path, str | bytes], is_own: IsOwn, force: bool = False) -> None:
    """Write files that belong together. None is replaced until all of them may be, and all are on disk."""
    data = {path: each.encode() if isinstance(each, str) else each for path, each in contents.items()}
    check_replaceable(data, lambda path: is_own(path) or has_bytes(path, data[path]), force)
    drafts: dict[Path, Path] = {}
    path = Path()
    try:
        for path, content in data.items():
            final = Path(os.path.realpath(path))  # through a link, not over it
            if final in drafts:
                raise InputError(f"{path}: cannot write it: it is a link to another of the outputs")
            final.parent.mkdir(parents=True, exist_ok=True)
            drafts[final] = final.with_name(f".ptxgen-{os.urandom(8).hex()}.tmp")
            drafts[final].write_bytes(content)
            if final.exists():
                shutil.copymode(final, drafts[final])
        with _replacing:
            for path, draft in drafts.items():
                draft.replace(path)
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from error
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()


def has_bytes(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
