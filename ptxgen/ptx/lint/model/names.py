"""A function's instructions in one list, with each name tied to its declaration."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from string import digits

from ptxgen.ptx import ir

_MAX_DIGITS = 10
_READ_THEIR_FIRST_OPERAND = ("bar", "barrier", "bra", "brx", "nanosleep")


@dataclass(eq=False, slots=True)
class Symbol:
    """One register of a range, a variable, or with no `variable` a function or a label."""

    variable: ir.Variable | None = None
    position: int | None = None  # a label's: the index of the instruction after it
    targets: list["Symbol | None"] = field(default_factory=list)  # of a `.branchtargets` list

    @property
    def register_type(self) -> str | None:
        """None unless this is a scalar register."""
        found = self.variable
        return found.type if found and found.space == "reg" and not found.attributes and not found.dimensions else None


@dataclass(eq=False, slots=True)
class Op:
    """An instruction in its place."""

    index: int
    line: int
    opcode: str
    words: tuple[str, ...]  # the opcode's parts
    operands: tuple[ir.Operand, ...]
    guard: str | None
    symbols: dict[str, Symbol | None]  # every name that it uses, without "!"; None where undeclared

    def is_a(self, *prefixes: str) -> bool:
        return any(self.opcode == prefix or self.opcode.startswith(prefix + ".") for prefix in prefixes)

    def symbol(self, operand: ir.Operand | None) -> Symbol | None:
        return self.symbols.get(operand.lstrip("!")) if isinstance(operand, str) else None

    def written(self) -> Iterator[Symbol]:
        """All that it may write."""
        if not self.operands or isinstance(self.operands[0], ir.Address):
            return
        if self.words[0] not in _READ_THEIR_FIRST_OPERAND or "red" in self.words:
            yield from filter(None, map(self.symbols.get, names_in(self.operands[:1])))


class Scope:
    def __init__(self, outer: "Scope | None" = None, variables: Iterable[ir.Variable] = ()) -> None:
        self._outer = outer
        self.symbols: dict[str, Symbol] = {}
        self._ranges: dict[str, ir.Variable] = {}
        for variable in variables:
            self.declare(variable)

    def declare(self, variable: ir.Variable) -> None:
        if variable.count is None:
            self.symbols[variable.name] = Symbol(variable)
        else:
            self._ranges[variable.name] = variable

    def find(self, name: str) -> Symbol | None:
        name = name.partition(".")[0]  # an element, such as v.x, belongs to its vector
        scope: Scope | None = self
        while scope:
            if found := scope.symbols.get(name) or scope._in_range(name):
                return found
            scope = scope._outer
        return None

    def _in_range(self, name: str) -> Symbol | None:
        if not self._ranges:
            return None
        for split in range(max(len(name.rstrip(digits)), len(name) - _MAX_DIGITS), len(name)):
            variable = self._ranges.get(name[:split])
            if variable and int(name[split:]) < (variable.count or 0):
                return self.symbols.setdefault(f"{variable.name}{int(name[split:])}", Symbol(variable))
        return None


def module_scope(module: ir.Module) -> Scope:
    scope = Scope(variables=module.variables)
    scope.symbols |= {function.name: Symbol() for function in module.functions}
    return scope


def flatten(function: ir.Function, outer: Scope) -> list[Op]:
    ops: list[Op] = []
    words: dict[str, tuple[str, ...]] = {}

    def walk(body: tuple[ir.Statement, ...], scope: Scope) -> None:
        # A label can be used before its line; a variable cannot.
        labels = {each.name: Symbol() for each in body if isinstance(each, ir.Label)}
        scope.symbols |= labels
        label = Symbol()
        for each in body:
            if isinstance(each, ir.Instruction):
                used = each.operands if each.guard is None else (each.guard, *each.operands)
                symbols = {name: scope.find(name) for name in names_in(used)}
                parts = words.get(each.opcode) or words.setdefault(each.opcode, tuple(each.opcode.split(".")))
                ops.append(Op(len(ops), each.line, each.opcode, parts, each.operands, each.guard, symbols))
            elif isinstance(each, ir.Variable):
                scope.declare(each)
            elif isinstance(each, ir.Scope):
                walk(each.body, Scope(scope))
            elif isinstance(each, ir.Label):
                label = labels[each.name]
                label.position = len(ops)
            elif isinstance(each, ir.Directive) and each.name == "branchtargets":
                label.targets = [scope.find(str(name)) for name in each.arguments]

    walk(function.body or (), Scope(Scope(outer, function.params + function.results)))
    return ops


def names_in(operands: Iterable[ir.Operand]) -> Iterator[str]:
    for operand in operands:
        if isinstance(operand, str):
            yield operand.lstrip("!")
        elif isinstance(operand, ir.Vector):
            yield from names_in(operand.items)
        elif isinstance(operand, ir.Address):
            yield from names_in((operand.base, *operand.extra) if operand.base else operand.extra)
        elif isinstance(operand, ir.Displaced):
            yield operand.symbol
