"""The ops that are known: the folders of `ptxgen.ops`, and users' own. A spec alone never has code imported."""

import copyreg
import pkgutil
import re
import sys
from collections.abc import Callable
from dataclasses import fields
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from ptxgen.errors import InputError, PluginError, suggest
from ptxgen.opdef import plugins
from ptxgen.opdef.checks import check_definition
from ptxgen.opdef.definition import OpDef
from ptxgen.opdef.family import Candidate, Family
from ptxgen.opdef.op import Op

_OPS_PACKAGE, _ENTRY_POINTS = "ptxgen.ops", "ptxgen.ops"


class _Origin(NamedTuple):
    """Where a user's op was registered."""

    module: str
    file: Path
    source: str  # a hash of the file, and of those beside it that it uses, as they were then


_definitions: dict[str, OpDef] = {}
_origins: dict[str, _Origin] = {}


def register(definition: OpDef) -> OpDef:
    """Make an op known to specs, commands and Python calls. Loading its file again replaces it."""
    caller = sys._getframe(1).f_globals
    if not caller["__name__"].startswith(f"{_OPS_PACKAGE}."):
        file = Path(caller.get("__file__") or "<no file>").resolve()
        plugins.watch(file)
        check_definition(definition)
        name, earlier = definition.name, _origins.get(definition.name)
        if name in built_in_ops() or (earlier and earlier.file != file):
            raise PluginError(f"{earlier.file if earlier else 'ptxgen'} already has an op named {name}")
        parts = definition.op, definition.shape, definition.reference, definition.inputs
        source = plugins.sources_hash(file, [*parts, *caller.values()])
        _origins[name] = _Origin(caller["__name__"], file, source)
        configs = {family.config: family.name for family in definition.families_by_name.values()}
        for kind, part in {definition.op: "op", definition.shape: "shape", **configs}.items():
            copyreg.pickle(kind, partial(_reduce, name, part))
    _definitions[definition.name] = definition
    return definition


def load_plugin(file: Path) -> None:
    before = dict(_definitions)
    plugins.run_file(file)
    if _definitions == before:
        raise PluginError(f"{file}: it registers no op; a plugin ends with register(OpDef(...))")


@cache
def built_in_ops() -> tuple[str, ...]:
    return tuple(sorted(each.name for each in pkgutil.iter_modules(import_module(_OPS_PACKAGE).__path__) if each.ispkg))


def op_names(installed: bool = True) -> list[str]:
    """Without `installed`, entry points are not looked for, which would slow the start of every command."""
    if installed:
        _load_entry_points()
    return [*built_in_ops(), *_origins]


def definition_of(op: Op | str) -> OpDef:
    name = op if isinstance(op, str) else op.name
    if name in built_in_ops() and name not in _definitions:
        import_module(f"{_OPS_PACKAGE}.{name}")
    if name not in _definitions and name not in op_names():
        raise InputError(f"unknown op {name!r}; {suggest(name, op_names())}")
    return _definitions[name]


def families_of(op: str) -> dict[str, Family[Any]]:
    return definition_of(op).families_by_name


def plugin_source(op: Op) -> str | None:
    """For a user's op, a hash of its source, which is never empty. Results and caches must not outlive that."""
    return origin.source if (origin := _origins.get(op.name)) else None


@cache
def _load_entry_points() -> None:
    from importlib.metadata import entry_points

    for entry in entry_points(group=_ENTRY_POINTS):
        with plugins.blamed(f"the entry point {entry.name} = {entry.value}"):
            entry.load()


# A worker process cannot import a plugin by its module's name, so an op's objects travel with the way to their file.


def _reduce(name: str, part: str, value: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    return _revive, (name, _origins[name], part, {each.name: getattr(value, each.name) for each in fields(value)})


def _revive(name: str, origin: _Origin, part: str, values: dict[str, Any]) -> Any:
    if name not in _origins:
        if not origin.file.is_file():
            raise PluginError(f"{name} is defined in no file, so worker processes cannot load it; move it to one")
        # A module of a package may use relative imports.
        import_module(origin.module) if re.fullmatch(r"\w+(\.\w+)+", origin.module) else load_plugin(origin.file)
    if _origins[name].source != origin.source:
        raise PluginError(f"{origin.file} or a file beside it has changed since it was loaded; start again")
    definition = _definitions[name]
    kind = getattr(definition, part) if part in ("op", "shape") else definition.families_by_name[part].config
    return kind(**values)


def _candidate(op: Op, family: str, config: Any, target: Any) -> Candidate:
    return Candidate(op, families_of(op.name)[family], config, target)


copyreg.pickle(Candidate, lambda each: (_candidate, (each.op, each.family.name, each.config, each.target)))
