"""Rules register themselves here. Adding one is adding a file to `rules`."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import NamedTuple, TypeAlias

from ptxgen.errors import InputError, suggest
from ptxgen.ptx.lint import rules
from ptxgen.ptx.lint.findings import Severity
from ptxgen.ptx.lint.model import FileFacts, KernelFacts


class Hit(NamedTuple):
    line: int
    message: str
    severity: Severity | None = None  # if milder than the rule's


class Needs(Enum):
    TEXT = auto()
    MODULE = auto()
    PTXAS = auto()


FileCheck: TypeAlias = Callable[[FileFacts], Iterator[Hit]]
KernelCheck: TypeAlias = Callable[[KernelFacts], Iterator[Hit]]


@dataclass(frozen=True)
class Rule:
    name: str
    severity: Severity
    needs: Needs
    manual: str
    check: FileCheck

    @property
    def summary(self) -> str:
        return self.manual.partition("\n")[0]


_RULES: dict[str, Rule] = {}


def rule(name: str, severity: Severity) -> Callable[[KernelCheck], KernelCheck]:
    """Register a check of each kernel and device function. Its docstring is its manual page."""

    def register(check: KernelCheck) -> KernelCheck:
        def each_kernel(file: FileFacts) -> Iterator[Hit]:
            for kernel in file.kernels:
                yield from check(kernel)

        _RULES[name] = Rule(name, severity, Needs.MODULE, inspect.getdoc(check) or name, each_kernel)
        return check

    return register


def file_rule(name: str, severity: Severity, needs: Needs) -> Callable[[FileCheck], FileCheck]:
    def register(check: FileCheck) -> FileCheck:
        _RULES[name] = Rule(name, severity, needs, inspect.getdoc(check) or name, check)
        return check

    return register


@cache
def all_rules() -> dict[str, Rule]:
    for module in pkgutil.iter_modules(rules.__path__):
        importlib.import_module(f"{rules.__name__}.{module.name}")
    return dict(sorted(_RULES.items()))


def find_rule(name: str) -> Rule:
    if name not in all_rules():
        raise InputError(f"unknown rule {name!r}; {suggest(name, all_rules())}")
    return all_rules()[name]


def choose_rules(select: Iterable[str] = (), ignore: Iterable[str] = ()) -> list[Rule]:
    """Each string is a list of names with commas. Selecting nothing selects all."""
    selected, ignored = (
        {find_rule(name.strip()).name for names in given for name in names.split(",")} for given in (select, ignore)
    )
    chosen = [each for name, each in all_rules().items() if name not in ignored and (name in selected or not selected)]
    if not chosen:
        raise InputError("--select and --ignore leave no rule to check")
    return chosen


def explain(name: str) -> str:
    if name == "all":
        return "\n".join(f"{each.name:<21}{each.severity:<9}{each.summary}" for each in all_rules().values())
    found = find_rule(name)
    return f"{found.name} ({found.severity})\n\n{found.manual}"
