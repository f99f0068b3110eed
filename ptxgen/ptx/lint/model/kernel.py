"""The facts of one kernel or device function."""

from collections.abc import Callable
from functools import cached_property

from ptxgen.ptx import ir
from ptxgen.ptx.architectures import parse_architecture
from ptxgen.ptx.lint.isa.vocabulary import is_predefined
from ptxgen.ptx.lint.model.flow import Flow
from ptxgen.ptx.lint.model.names import Op, flatten, module_scope
from ptxgen.ptx.lint.model.predicates import Definitions, KnownLaunch, Predicates
from ptxgen.ptx.lint.model.threads import Threads, certain_launch, guessed_launch

_RUNTIME = ("vprintf", "malloc", "free", "__assertfail")  # these synchronize nothing


class ModuleFacts:
    """What the functions of one module have in common."""

    def __init__(self, module: ir.Module) -> None:
        self.version, self.architecture = module.version, parse_architecture(module.target)
        self.scope = module_scope(module)
        callees = [function for function in module.functions if function.kind == "func"]
        self._opcodes = {each.opcode + "." for function in callees for each in ir.instructions(function.body)}
        self._links = any(function.linkage == "extern" and function.name not in _RUNTIME for function in callees)
        self._answers: dict[str, bool] = {}

    def callees_may_execute(self, prefix: str) -> bool:
        if prefix not in self._answers:
            self._answers[prefix] = self._links or any(opcode.startswith(prefix + ".") for opcode in self._opcodes)
        return self._answers[prefix]


class KernelFacts:
    def __init__(self, function: ir.Function, module: ModuleFacts) -> None:
        self.function, self.module = function, module
        self.is_entry = function.kind == "entry"
        self.ops = flatten(function, module.scope)
        self.by_opcode: dict[str, list[Op]] = {}
        for op in self.ops:
            self.by_opcode.setdefault(op.opcode, []).append(op)

    def ops_where(self, test: Callable[[Op], object]) -> list[Op]:
        """`test` may look only at the opcode, and is asked once for each."""
        return [op for alike in self.by_opcode.values() if test(alike[0]) for op in alike]

    def may_execute(self, *prefixes: str) -> set[Op]:
        """The instructions of these kinds, and all calls if some device function could hold one."""
        calls = ("call",) if any(map(self.module.callees_may_execute, prefixes)) else ()
        return set(self.ops_where(lambda op: op.is_a(*prefixes, *calls)))

    @cached_property
    def uses(self) -> dict[str, list[Op]]:
        """Each opcode and special register, with the instructions that have it."""
        specials: dict[str, list[Op]] = {}
        for op in self.ops:
            for name, symbol in op.symbols.items():
                if symbol is None and is_predefined(name):
                    specials.setdefault(name, []).append(op)
        return specials | self.by_opcode

    @cached_property
    def flow(self) -> Flow:
        return Flow(self.ops)

    @cached_property
    def threads(self) -> Threads:
        """Who can reach what, whatever the arguments."""
        return Threads(self.flow, Predicates(self._definitions, self._launch))

    @cached_property
    def threads_at_odd_sizes(self) -> Threads:
        return Threads(self.flow, Predicates(self._definitions, guessed_launch(self._launch)))

    @cached_property
    def _definitions(self) -> Definitions:
        return Definitions(self.ops, self.flow.joins, self.function.params)

    @cached_property
    def _launch(self) -> KnownLaunch:
        return certain_launch(self.function, any("%tid.y" in op.symbols or "%tid.z" in op.symbols for op in self.ops))
