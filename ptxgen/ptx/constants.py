"""Literals and constant expressions, such as the `4*(8+1)` that macros leave in inline assembly."""

import operator
import struct
from collections.abc import Callable

from ptxgen.errors import PtxError
from ptxgen.ptx import ir
from ptxgen.ptx.tokens import Tokens

_WORD = 1 << 64


def quotient(a: int, b: int) -> int:
    """Rounded towards zero, as in C."""
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_BINARY: dict[str, tuple[int, Callable[[int, int], int]]] = {  # each with its precedence
    "|": (1, operator.or_),
    "^": (2, operator.xor),
    "&": (3, operator.and_),
    "<<": (4, lambda a, b: a << b % 64),
    ">>": (4, lambda a, b: a >> b % 64),
    "+": (5, operator.add),
    "-": (5, operator.sub),
    "*": (6, operator.mul),
    "/": (6, quotient),
    "%": (6, lambda a, b: a % _WORD % (b % _WORD)),
}


class Constants(Tokens):
    def integer(self, precedence: int = 0) -> int:
        line, value = self.line, self.number("an integer", precedence)
        if not isinstance(value, int):
            raise PtxError("expected an integer, found a floating-point number", line)
        return value

    def number(self, wanted: str = "an operand", precedence: int = 0) -> int | ir.FloatBits:
        """An expression, up to the first operator that binds no tighter than `precedence`."""
        value = self._term(wanted)
        while self.next in _BINARY and isinstance(value, int) and _BINARY[self.next][0] > precedence:
            line, (binding, apply) = self.line, _BINARY[self.take()]
            try:
                value = apply(value, self.integer(binding))
            except ZeroDivisionError:
                raise PtxError("a constant is divided by zero", line) from None
            value = value if abs(value) < _WORD else value % _WORD
        return value

    def displacement(self) -> int:
        """What follows a name: `+4`, `-4+12`, or nothing."""
        return self.integer() if self.next in ("+", "-") else 0

    def _term(self, wanted: str) -> int | ir.FloatBits:
        if self.accept("-"):
            value = self._term(wanted)
            return -value if isinstance(value, int) else ir.FloatBits(value.bits ^ 1 << value.width - 1, value.width)
        if self.accept("+"):
            return self._term(wanted)
        if self.accept("~"):
            return ~self.integer(_BINARY["*"][0])
        if self.accept("("):
            value = self.number(wanted)
            self.expect(")")
            return value
        try:
            value = _literal(self.next)
        except ValueError:
            raise self.unexpected(wanted) from None
        if isinstance(value, int) and value >= _WORD:
            raise self.unexpected("an integer that fits 64 bits")
        self.take()
        return value


def _literal(token: str) -> int | ir.FloatBits:
    if not token.isascii():
        raise ValueError(token)
    text = token.removesuffix("U").lower()
    if text.isdigit():
        return int(text, 8 if text[0] == "0" else 10)
    if (text[:2], len(text)) in (("0f", 10), ("0d", 18)):
        return ir.FloatBits(int(text[2:], 16), 4 * (len(text) - 2))
    if text[:2] in ("0x", "0b"):
        return int(text, 0)
    if text[:1].isalpha():  # float() would take "inf" and "nan"
        raise ValueError(token)
    return ir.FloatBits(int.from_bytes(struct.pack("<d", float(text)), "little"), 64)
