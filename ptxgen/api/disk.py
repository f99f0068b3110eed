"""The cache on disk. It can be deleted at any time, and shared by processes that run at once."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ptxgen.api.notes import say_once
from ptxgen.common.output import opens_with, write_files
from ptxgen.errors import InputError

CACHE_FORMAT = 1
_DIGEST = hashlib.sha256().digest_size
_USUAL_MIB = 256
_BLOCK = 4096  # the least that a file takes of a disk
_SLACK = 8  # a process trims the cache on its first write, and then after each such fraction of the limit
_OWN_NAME = re.compile(r"[0-9a-f]{64}|\.ptxgen-[\w-]+\.tmp")
_room: Counter[Path] = Counter()  # what this process may still write to a folder before it trims again


def cache_folder() -> Path | None:
    if chosen := os.environ.get("PTXGEN_CACHE_DIR"):
        return None if chosen.lower() == "none" else Path(chosen)
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ptxgen")
    except RuntimeError:  # a user with no home
        return None


def remembered(key: tuple[object, ...], make: Callable[[], bytes]) -> bytes:
    """What `make` gave for `key` before, if it is whole. An entry is a digest of its name and content, then that."""
    if (folder := cache_folder()) is None:
        return make()
    name = hashlib.sha256(repr(key).encode()).hexdigest()
    path = folder / f"format-{CACHE_FORMAT}" / name
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST] == _digest(name, stored[_DIGEST:]):
            with suppress(OSError):  # a cache may be read-only
                os.utime(path)
            return stored[_DIGEST:]
    content = make()
    _make_room(path.parent, _DIGEST + len(content))
    try:
        write_files({path: _digest(name, content) + content}, opens_with(), force=True)
    except InputError:
        say_once(f"{folder} cannot be written, so kernels are kept in memory only; PTXGEN_CACHE_DIR moves it")
    return content


def _digest(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def _make_room(folder: Path, size: int) -> None:
    """Delete the entries that were used longest ago, so that the cache stays within its limit."""
    size = max(size, _BLOCK)
    if _room[folder] < size:
        limit, entries = _limit(), []
        for path in (each for each in folder.glob("*") if _OWN_NAME.fullmatch(each.name)):
            with suppress(OSError):  # another process has deleted it
                entries.append(((state := path.stat()).st_mtime_ns, max(state.st_size, _BLOCK), path))
        _room[folder] = max(size, limit // _SLACK)
        left = limit - _room[folder]
        for _, taken, path in sorted(entries, reverse=True):
            if (left := left - taken) < 0:
                with suppress(OSError):
                    path.unlink()
    _room[folder] -= size


def _limit() -> int:
    text = os.environ.get("PTXGEN_CACHE_MIB") or str(_USUAL_MIB)
    if not text.isdecimal():
        raise InputError(f"PTXGEN_CACHE_MIB is {text!r}; it must be a whole number of MiB, such as {_USUAL_MIB}")
    return int(text) << 20
