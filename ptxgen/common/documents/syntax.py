"""From a file's bytes to YAML's nodes, taking what editors, browsers and JSON writers leave in it."""

import json
import re
from contextlib import suppress
from typing import Any

import yaml

from ptxgen.common.documents.values import MAX_DEPTH, Unreadable
from ptxgen.common.files import decode

# Tabs, and the spaces that come with text copied from a page. After a backslash, one is an escape.
_ODD_SPACE = re.compile(r"(?<!\\)[\t\u00a0\u2000-\u200a\u202f\u3000]")
_TAB_INDENT = re.compile(r"(?m)^ *+\t(?![ \t]*+(?:[#{\[\r]|$))")
_JSON_PIECE = re.compile(r'"(?:[^"\\\n]|\\.)*+"?(?:\s*+:)?|//[^\r\n]*|/\*(?s:.*?)(?:\*/|\Z)')
_LINE_BREAK = re.compile(r"\r\n|[\r\n\x85\u2028\u2029]")
# What PyYAML says, and the likely cause.
_CAUSES = {
    "'\\t'": "YAML does not allow a tab here; use spaces",
    "character '`'": "this is not valid YAML: a backtick starts nothing; remove any Markdown fence",
    "mapping values are not": "this is not valid YAML: a key cannot start here; check this line's indentation, "
    "put a space after each key's colon, and quote text that holds a colon",
    "escape": "this is not valid YAML: in double quotes a backslash starts an escape; use single quotes, or \\\\",
}


def lines_of(text: str) -> list[str]:
    return _LINE_BREAK.split(text)


def text_of(data: bytes) -> str:
    try:
        return decode(data)
    except UnicodeDecodeError as error:
        line = len(lines_of(error.object[: error.start].decode(error.encoding, "replace")))
        raise Unreadable(line, "this is not UTF-8 or UTF-16 text; save the file as UTF-8") from None


def compose(text: str, named_json: bool) -> yaml.Node | None:
    """The file's one document. Empty ones, such as a `---` at the end leaves, do not count."""
    as_json = _JSON_PIECE.sub(_without_comment, text)
    flaw = _json_flaw(as_json)
    try:
        roots = _with_odd_spaces(text if flaw else _JSON_PIECE.sub(_as_yaml, as_json))
    except Unreadable:
        if flaw and named_json and as_json.lstrip().startswith("{"):
            raise flaw from None
        raise
    if len(roots) > 1:
        raise Unreadable(roots[1].start_mark.line + 1, "a second YAML document starts here; give it a file of its own")
    return roots[0] if roots else None


def _without_comment(piece: re.Match[str]) -> str:
    return piece[0] if piece[0].startswith('"') else re.sub(r"[^\r\n]+", " ", piece[0])


def _json_flaw(text: str) -> Unreadable | None:
    """Why the text is not a JSON object. A comma after the last entry is allowed."""
    try:
        is_object = isinstance(json.loads(re.sub(r",(?=\s*+[\]}])", " ", text), parse_int=str), dict)
    except json.JSONDecodeError as error:
        return Unreadable(error.lineno, f"this is not valid JSON: {error.msg.removesuffix(' at').lower()}")
    except RecursionError:
        return Unreadable(1, "the values are nested too deeply")
    return None if is_object else Unreadable(1, "the file is not a JSON object")


def _as_yaml(piece: re.Match[str]) -> str:
    """YAML 1.1 reads some characters of a JSON string in its own way, and wants a key's colon on the key's line."""
    string, _, rest = piece[0].rpartition('"')
    return json.dumps(json.loads(f'{string}"')) + (f":{rest[:-1]}" if rest else "")


def _with_odd_spaces(text: str) -> list[yaml.Node]:
    """Where one cannot be a space, as with a stray one before a key, it is text."""
    try:
        return _documents(text, _ODD_SPACE.sub(" ", text))
    except Unreadable:
        if not text.isascii():
            with suppress(Unreadable):
                return _documents(text, text)
        raise


def _documents(text: str, spaced: str) -> list[yaml.Node]:
    try:
        loader = _Loader(text, spaced)
    except yaml.reader.ReaderError as error:
        line = len(lines_of(text[: error.position]))
        cause = "is the file binary, or partly UTF-16?" if error.character == 0 else "is the file binary?"
        raise Unreadable(line, f"the control character U+{error.character:04X} cannot stand here; {cause}") from None
    roots: list[yaml.Node] = []
    try:
        while len(roots) < 2 and loader.check_node():
            root = loader.get_node()
            if root and not (isinstance(root, yaml.ScalarNode) and root.style is None and not root.value):
                roots.append(root)
    except yaml.MarkedYAMLError as error:
        raise _explained(error) from None
    except (ValueError, OverflowError):  # from chr() and int(), which PyYAML does not expect to fail
        raise Unreadable(loader.line + 1, "this is not valid YAML: an escape or a version is out of range") from None
    except RecursionError:
        raise Unreadable(loader.line + 1, "the values are nested too deeply") from None
    return roots


def _explained(error: yaml.MarkedYAMLError) -> Unreadable:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    context = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
    known = (cause for words, cause in _CAUSES.items() if words in str(error.problem))
    return Unreadable(line, next(known, f"this is not valid YAML: {error.problem}{context}"))


class _Loader(yaml.BaseLoader):
    """Finds the structure in `spaced` and takes the values from `text`, so an odd space inside a value stays.

    A tab as indentation is still refused outside brackets, since nothing says how wide it is.
    """

    def __init__(self, text: str, spaced: str) -> None:
        self._spaced = spaced + "\0"
        self._indenting = {tab.end() - 1 for tab in _TAB_INDENT.finditer(text)}
        super().__init__(text)

    def peek(self, index: int = 0) -> str:
        at = self.pointer + index
        return "\t" if at in self._indenting and not self.flow_level else self._spaced[at]

    def fetch_flow_collection_start(self, TokenClass: Any) -> None:
        # The scanner slows with each open bracket. A merge takes two of them for one level.
        if self.flow_level > 2 * MAX_DEPTH:
            raise RecursionError
        super().fetch_flow_collection_start(TokenClass)
