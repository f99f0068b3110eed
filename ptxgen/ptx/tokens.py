"""PTX text to tokens, with their lines."""

import re

from ptxgen.errors import PtxError

END = ""
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_STRING_OR_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TOKEN = re.compile(
    rf"""[A-Za-z_$%][\w$]*(?:(?:\.|::)[\w$]+)*  # a name, or an opcode with its modifiers
       | \.[A-Za-z_]\w*(?:::\w+)?               # a directive or a type
       | 0[xXfFdDbB][0-9A-Fa-f]+U?
       | (?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?U?
       | {_STRING}
       | << | >>
       | \S""",
    re.VERBOSE | re.ASCII,
)


class CutOffError(PtxError):
    """The text stops before its last statement or kernel does."""


def has_more_statements(text: str, limit: int) -> bool:
    """Far quicker than parsing. A semicolon in a comment ends none."""
    if (count := text.count(";")) <= limit:
        return False
    return count - "".join(re.findall(r"(?s)/(?:/[^\n]*|\*.*?(?:\*/|\Z))", text)).count(";") > limit


class Tokens:
    """A cursor over the tokens of one text. Comments are dropped."""

    def __init__(self, text: str) -> None:
        code = text.lstrip("\n")  # a module late in its file follows millions of them
        bare = _STRING_OR_COMMENT.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), code)
        self._tokens: list[str] = []
        self._lines: list[int] = []
        for number, line in enumerate(bare.split("\n"), start=1 + len(text) - len(code)):
            found = _TOKEN.findall(line)
            self._tokens += found
            self._lines += [number] * len(found)
        self._tokens.append(END)
        self._lines.append(self._lines[-1] if self._lines else 1)
        self._at = 0
        self.next = self._tokens[0]

    @property
    def line(self) -> int:
        return self._lines[self._at]

    def take(self) -> str:
        token = self.next
        if token == END:
            raise CutOffError("the text ends in the middle of a statement; is it cut off?", self.line)
        self._at += 1
        self.next = self._tokens[self._at]
        return token

    def accept(self, token: str) -> bool:
        if self.next != token:
            return False
        self.take()
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(f"'{token}'")

    def skip_line(self) -> None:
        line = self.line
        while self.next != END and self.line == line:
            self.take()

    def unexpected(self, wanted: str) -> PtxError:
        found = "the end of the text" if self.next == END else ascii(self.next[:40])
        # A cut may fall inside the last token.
        if self._at >= len(self._tokens) - 2 and self.next not in ("}", ";"):
            return CutOffError(f"expected {wanted}, found {found}; is it cut off?", self.line)
        return PtxError(f"expected {wanted}, found {found}", self.line)
