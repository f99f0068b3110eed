"""A kernel decoded once into steps."""

from collections.abc import Sequence

from ptxgen.emulator import instructions  # noqa: F401 (registers the decoders)
from ptxgen.emulator.decoding import Site
from ptxgen.emulator.memory import SHARED_START
from ptxgen.emulator.steps import Step
from ptxgen.emulator.symbols import Names, Placed, RegisterFile, size_of
from ptxgen.errors import PtxError
from ptxgen.ptx import ir


class Program:
    def __init__(self, module: ir.Module, kernel: ir.Function) -> None:
        if module.address_size != 64 or kernel.body is None:
            raise PtxError("the emulator runs kernels with a body and 64-bit addresses", kernel.line)
        self.kernel, self.file = kernel, RegisterFile()
        self.parameter_size = self.static_shared = 0
        self._dynamic: list[tuple[Names, ir.Variable]] = []
        self._sites: list[tuple[ir.Instruction, Names]] = []

        outermost = Names(None)
        used = {name for source in ir.instructions(kernel.body) for name in _names(source.operands)}
        for variable in (*(each for each in module.variables if each.name in used), *kernel.params):
            self._declare(variable, outermost)
        self.parameters = [outermost.variables[param.name] for param in kernel.params]
        self._collect(kernel.body, Names(outermost))
        # Dynamic shared memory follows the static at its declared alignment, and the padding counts.
        for _, variable in self._dynamic:
            self.static_shared = _aligned(self.static_shared, size_of(variable)[1])
        for names, variable in self._dynamic:
            names.variables[variable.name] = Placed("shared", SHARED_START + self.static_shared, 0)
        self.steps = self._decode()

    def _declare(self, variable: ir.Variable, names: Names) -> None:
        if variable.space == "reg":
            names.declare(variable)
            return
        size, alignment = size_of(variable)
        if variable.space == "shared" and variable.linkage == "extern":
            self._dynamic.append((names, variable))
        elif variable.space == "shared":
            start = _aligned(self.static_shared, alignment)
            names.variables[variable.name], self.static_shared = (
                Placed("shared", SHARED_START + start, size),
                start + size,
            )
        elif variable.space == "param" and names.outer is None:
            start = _aligned(self.parameter_size, alignment)
            names.variables[variable.name], self.parameter_size = Placed("param", start, size), start + size
        else:
            raise PtxError(f"the emulator does not know .{variable.space} variables ({variable.name})", variable.line)

    def _collect(self, body: Sequence[ir.Statement], names: Names) -> None:
        label = ""
        for statement in body:
            match statement:
                case ir.Instruction():
                    self._sites.append((statement, names))
                case ir.Label(label, line):
                    if label in names.labels:
                        raise PtxError(f"the label {label} is defined twice", line)
                    names.labels[label] = len(self._sites)
                case ir.Directive("branchtargets", targets):
                    names.target_lists[label] = tuple(map(str, targets))
                case ir.Variable():
                    self._declare(statement, names)
                case ir.Scope(nested):
                    self._collect(nested, Names(names))

    def _decode(self) -> list[Step]:
        steps: list[Step] = []
        starts = []  # each instruction's first step
        for index, (source, names) in enumerate(self._sites):
            site = Site(source, names, self.file)
            decoded = site.decode()
            own = [Step(decoded)] if callable(decoded) else [decoded] if isinstance(decoded, Step) else list(decoded)
            if source.guard:
                guard, negated = site.predicate(source.guard)
                if len(own) > 1 or own[0].gate:  # lanes that skip a gate do not wait at it
                    own.insert(0, Step(targets=(index + 1,)))
                    negated = not negated
                own[0].guard, own[0].negated = guard, negated
            for step in own:
                step.line = source.line
            starts.append(len(steps))
            steps += own
        starts.append(len(steps))
        for step in steps:
            if step.targets:
                step.targets = tuple(starts[target] for target in step.targets)
        return [*steps, Step(exits=True, line=steps[-1].line if steps else self.kernel.line)]


def _aligned(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


def _names(operands: Sequence[ir.Operand]) -> list[str]:
    """Those that could be a variable's."""
    found = []
    for operand in operands:
        if isinstance(operand, str):
            found.append(operand)
        elif isinstance(operand, ir.Displaced):
            found.append(operand.symbol)
        elif isinstance(operand, ir.Address) and operand.base:
            found.append(operand.base)
    return found
