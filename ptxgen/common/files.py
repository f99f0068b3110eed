"""Reading the user's files, and keeping their text from steering a file's name, a terminal or a table."""

import json
import re
from pathlib import Path

from ptxgen.errors import InputError


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path}: that cannot be a file's name") from error
    if len(data) > limit:
        raise InputError(f"{path}: the file is larger than the limit of {limit:,} bytes")
    return data


def decode(data: bytes, errors: str = "strict") -> str:
    """A user's file as text: UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    return data.decode(json.detect_encoding(data), errors)


def has_text(path: Path, text: str) -> bool:
    """Line ends aside, which a checkout may have changed."""
    try:
        return path.read_text(encoding="utf-8") == text
    except (OSError, UnicodeDecodeError):
        return False


def file_stem(name: str) -> str:
    """A user's name as one harmless path component."""
    stem = re.sub(r"[^\w.-]+", "_", name).strip("._-")
    return stem.encode()[:120].decode(errors="ignore") or "kernel"


def printable(text: str) -> str:
    """Control characters written out, so that a user's text cannot break a line or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def last_line(cause: str | None) -> str:
    """A traceback or a compiler's log ends on its point."""
    return (cause or "").strip().rpartition("\n")[2]


def markdown_text(text: str) -> str:
    """Escaped for a heading or a table's cell."""
    return re.sub(r"[\\`*\[\]<>|#&~!$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text.replace("\n", " ")))
