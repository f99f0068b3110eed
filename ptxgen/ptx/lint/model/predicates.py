"""For which threads a predicate can be true, and for which false.

Values that follow from the thread's index and constants are computed for each thread of a block. All else is unknown:
loaded values, floating point, and registers that are set on several paths, such as loop counters.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ptxgen.ptx import ir
from ptxgen.ptx.lint.model.arithmetic import INTEGERS, PerThread, compare, compute, is_computable
from ptxgen.ptx.lint.model.names import Op, Symbol

WARP = 32
_MAX_DEPTH = 64  # of a chain of instructions, beyond which a value is unknown
_MAX_VALUES = 2048  # kept at a time, since each can be a thousand numbers


@dataclass(frozen=True)
class KnownLaunch:
    """What is taken as known of the launch."""

    threads: int
    specials: Mapping[str, PerThread]
    argument: int | None = None  # a guess at every 32-bit parameter


class Truth(NamedTuple):
    """Sets of threads, a bit for each. Where the value is unknown, a thread is in both."""

    true: int
    false: int

    def negated(self) -> "Truth":
        return Truth(self.false, self.true)

    def combined(self, operation: str, other: "Truth") -> "Truth":
        if operation == "and":
            return Truth(self.true & other.true, self.false | other.false)
        if operation == "or":
            return Truth(self.true | other.true, self.false & other.false)
        return Truth(
            self.true & other.false | self.false & other.true, self.true & other.true | self.false & other.false
        )


class Definitions:
    def __init__(self, ops: Sequence[Op], joins: Sequence[int], parameters: Sequence[ir.Variable]) -> None:
        self._ops, self._joins = ops, joins
        self._parameters = set(map(id, parameters))
        self._writes: dict[Symbol, list[int]] = {}
        for op in ops:
            for symbol in op.written():
                self._writes.setdefault(symbol, []).append(op.index)

    def is_parameter(self, symbol: Symbol | None) -> bool:
        return symbol is not None and id(symbol.variable) in self._parameters

    def of(self, user: Op, name: str) -> Op | None:
        """The one instruction whose result `user` reads from a register, if there is only one."""
        symbol = user.symbol(name)
        if symbol is None or symbol.register_type is None or not (writes := self._writes.get(symbol)):
            return None
        earlier = bisect_left(writes, user.index)
        latest = writes[earlier - 1]
        in_line = earlier > 0 and bisect_right(self._joins, latest) == bisect_right(self._joins, user.index)
        sole = len(writes) == 1 and not self.is_parameter(symbol)
        return self._ops[latest] if (in_line or sole) and not self._ops[latest].guard else None


class Predicates:
    def __init__(self, definitions: Definitions, launch: KnownLaunch) -> None:
        self._definitions, self._launch = definitions, launch
        self.everyone = (1 << launch.threads) - 1
        self._unknown = Truth(self.everyone, self.everyone)
        self._values: dict[Op, PerThread | None] = {}
        self._truths: dict[tuple[Op, str], Truth] = {}

    def guard(self, op: Op) -> Truth:
        if len(self._values) > _MAX_VALUES:
            self._values.clear()
        return Truth(self.everyone, 0) if op.guard is None else self._truth(op, op.guard, 0)

    def _truth(self, user: Op, operand: ir.Operand, depth: int) -> Truth:
        if isinstance(operand, int):
            return Truth(self.everyone, 0) if operand else Truth(0, self.everyone)
        if not isinstance(operand, str) or depth > _MAX_DEPTH:
            return self._unknown
        name = operand.lstrip("!")
        if (source := self._definitions.of(user, name)) is None:
            return self._unknown
        if (source, name) not in self._truths:
            self._truths[source, name] = self._unknown  # for a value that depends on itself
            self._truths[source, name] = self._decide(source, name, depth + 1)
        found = self._truths[source, name]
        return found if name == operand else found.negated()

    def _decide(self, op: Op, name: str, depth: int) -> Truth:
        match op.words, op.operands:
            case ("mov", "pred"), (_, a):
                return self._truth(op, a, depth)
            case ("not", "pred"), (_, a):
                return self._truth(op, a, depth).negated()
            case ("and" | "or" | "xor" as operation, "pred"), (_, a, b):
                return self._truth(op, a, depth).combined(operation, self._truth(op, b, depth))
            case ("elect", "sync"), _:  # which lane it picks does not matter here
                leaders = sum(1 << thread for thread in range(0, self._launch.threads, WARP))
                return Truth(leaders, self.everyone & ~leaders)
            case ("setp", relation, *operations, type_), (results, a, b, *others):
                found = self._compared(relation, type_, self._inputs(op, (a, b), depth))
                if isinstance(results, ir.Vector) and results.items[-1:] == (name,):
                    found = found.negated()
                return (
                    found.combined(operations[0], self._truth(op, others[0], depth)) if operations and others else found
                )
        return self._unknown

    def _compared(self, relation: str, type_: str, inputs: tuple[PerThread, ...] | None) -> Truth:
        holds = None if inputs is None else compare(relation, type_, inputs, self._launch.threads)
        # A guess is there to show threads parting ways. It must not close a path that other arguments would open.
        if holds is None or (self._launch.argument is not None and holds in (0, self.everyone)):
            return self._unknown
        return Truth(holds, self.everyone & ~holds)

    def _inputs(self, op: Op, operands: Sequence[ir.Operand], depth: int) -> tuple[PerThread, ...] | None:
        found = []
        for operand in operands:
            if (value := self._value(op, operand, depth)) is None:
                return None
            found.append(value)
        return tuple(found)

    def _value(self, user: Op, operand: ir.Operand, depth: int) -> PerThread | None:
        if isinstance(operand, int):
            return (operand,)
        if not isinstance(operand, str) or depth > _MAX_DEPTH:
            return None
        if user.symbol(operand) is None:
            return self._launch.specials.get(operand)
        if (source := self._definitions.of(user, operand)) is None:
            return None
        if source not in self._values:
            self._values[source] = None
            self._values[source] = self._evaluate(source, depth + 1)
        return self._values[source]

    def _evaluate(self, op: Op, depth: int) -> PerThread | None:
        match op.words, op.operands:
            case ("ld", "param", "b32" | "u32" | "s32"), (str(), ir.Address(str(name))):
                guess = self._launch.argument
                return (guess,) if guess is not None and self._definitions.is_parameter(op.symbol(name)) else None
            case ("selp", type_), (str(), a, b, condition) if type_ in INTEGERS:
                chosen, inputs = self._truth(op, condition, depth), self._inputs(op, (a, b), depth)
                if inputs is None or chosen.true & chosen.false:
                    return None
                picks = (inputs[chosen.false >> thread & 1] for thread in range(self._launch.threads))
                return tuple(values[thread % len(values)] for thread, values in enumerate(picks))
            case ("shfl", "sync", "idx", _), (_, a, 0, 31, _):  # how compilers mark a value as the same in a warp
                values = self._value(op, a, depth)
                return values and tuple(values[thread - thread % WARP] for thread in range(len(values)))
            case _, (str(), *operands) if is_computable(op.opcode, len(operands)):
                inputs = self._inputs(op, operands, depth)
                return compute(op.opcode, inputs) if inputs else None
        return None
