"""A file's values, the line of each, and what is wrong with them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ptxgen.common.documents.explain import MAX_MISTAKES, look_alike, schema_mistakes
from ptxgen.common.documents.spelling import dtype_spelling
from ptxgen.common.documents.syntax import compose, lines_of, text_of
from ptxgen.common.documents.values import Key, Reader, Schema, Spelling, Unreadable
from ptxgen.common.files import read_bytes
from ptxgen.errors import InputError

MAX_BYTES = 256 * 1024


@dataclass(frozen=True, order=True)
class Mistake:
    file: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


class DocumentError(InputError):
    def __init__(self, mistakes: Iterable[Mistake], more: bool = False) -> None:
        self.mistakes = sorted(set(mistakes))
        super().__init__("\n".join([*map(str, self.mistakes), *["and more mistakes"] * more]))


@dataclass
class Document:
    path: Path
    values: Any
    lines: dict[Key, int]
    mistakes: list[Mistake] = field(default_factory=list)
    _faulty: set[Key] = field(default_factory=set)

    def mistake(self, key: Key, message: str) -> Mistake:
        """At the line of `key`, or of the nearest section around it that the file has."""
        line = next((self.lines[key[:length]] for length in range(len(key), -1, -1) if key[:length] in self.lines), 1)
        return Mistake(str(self.path), line, message)

    def blame(self, key: Key, message: str) -> None:
        self.mistakes.append(self.mistake(key, message))
        self._faulty.add(key)

    def is_sound(self, *key: str | int) -> bool:
        """Whether the value at `key` can be used, so that further checks add no follow-on mistakes."""
        return not any(faulty[: len(key)] == key[: len(faulty)] for faulty in self._faulty)

    def raise_mistakes(self) -> None:
        if self.mistakes:
            raise DocumentError(self.mistakes)


def read_document(
    path: Path,
    schema: Schema | Callable[[Mapping[str, Any]], Schema],
    spelling: Spelling = dtype_spelling,
    content: bytes | None = None,
) -> Document:
    """Mistakes against the schema are collected in the result; only a file that cannot be read at all raises.

    `spelling` gives the usual form of a word that should be one of a list. A schema that depends on a key is a
    function of the file's top level, as it is written. With `content`, `path` only names it.
    """
    data = read_bytes(path, MAX_BYTES) if content is None else content
    reader, text = Reader(spelling), ""
    try:
        root = compose(text := text_of(data), path.suffix.lower() == ".json")
        if callable(schema):
            schema = schema(Reader(spelling).top_level(root))
        if root is None or (values := reader.read(root, schema, ())) is None:
            raise Unreadable(1, "the file is empty")
    except Unreadable as error:
        raise DocumentError(_with_look_alikes([Mistake(str(path), error.line, str(error))], text)) from None
    document = Document(path, values, reader.lines)
    document.mistakes += [Mistake(str(path), *problem) for problem in list(reader.problems)[: MAX_MISTAKES + 1]]
    for key, message in schema_mistakes(values, schema):
        document.blame(key, message)
    document.mistakes = _with_look_alikes(document.mistakes, text)
    if len(document.mistakes) > MAX_MISTAKES:  # the rest were not looked for, so no value can be trusted
        raise DocumentError(sorted(document.mistakes)[:MAX_MISTAKES], more=True)
    return document


def _with_look_alikes(mistakes: list[Mistake], text: str) -> list[Mistake]:
    lines = lines_of(text) if mistakes and not text.isascii() else []
    notes = {at: look_alike(lines[at - 1]) for at in {each.line for each in mistakes} if at <= len(lines)}
    return [replace(each, message=each.message + notes.get(each.line, "")) for each in mistakes]
