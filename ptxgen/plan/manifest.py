"""A plan as JSON, for launchers in any language, and back. docs/manifest.md describes the format."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from ptxgen.dtypes import DTYPES
from ptxgen.errors import InputError
from ptxgen.plan.expr import OPERATORS, Dim, Operation, Requirement, Sizes, Symbol, evaluate
from ptxgen.plan.plan import Argument, Launch, Plan
from ptxgen.plan.tensor import Tensor
from ptxgen.ptx import ir
from ptxgen.ptx.targets import get_target
from ptxgen.ptx.versions import oldest_driver

MANIFEST_FORMAT = 1


def code_hash(ptx: str) -> str:
    return hashlib.sha256(ptx.encode()).hexdigest()


def manifest(plan: Plan, ptx: str, name: str, spec: Mapping[str, Any], examples: Sequence[Sizes]) -> dict[str, Any]:
    cuda, driver = oldest_driver(plan.ptx_version)
    return {
        "format": MANIFEST_FORMAT,
        "name": name,
        "target": plan.target.name,
        "ptx": {
            "version": ".".join(map(str, plan.ptx_version)),
            "sha256": code_hash(ptx),
            "cuda": cuda,
            "driver": driver,
        },
        "spec": spec,
        "symbols": {symbol.name: symbol.dtype.name for symbol in plan.symbols.values()},
        "requirements": [{"condition": _tree(each.condition), "rule": each.rule} for each in plan.requirements],
        "tensors": {tensor.name: _tensor(tensor) for tensor in plan.tensors.values()},
        "launches": [_launch(launch) for launch in plan.launches],
        "examples": [_example(plan, sizes) for sizes in examples],
    }


def _tree(dim: Dim) -> Any:
    if isinstance(dim, Operation):
        return [dim.operator, _tree(dim.left), _tree(dim.right)]
    return dim.name if isinstance(dim, Symbol) else dim


def _tensor(tensor: Tensor) -> dict[str, Any]:
    shape, strides = [_tree(size) for size in tensor.shape], [_tree(stride) for stride in tensor.strides]
    return {
        "dtype": tensor.dtype.name,
        "role": tensor.role,
        "alignment": tensor.alignment,
        "shape": shape,
        "strides": strides,
    }


def _launch(launch: Launch) -> dict[str, Any]:
    params = [
        {"name": each.name, "type": each.dtype.name}
        | ({"tensor": each.source.name} if isinstance(each.source, Tensor) else {"value": _tree(each.source)})
        for each in launch.arguments
    ]
    grid = [_tree(dim) for dim in launch.grid]
    return {
        "entry": launch.kernel.name,
        "grid": grid,
        "block": list(launch.block),
        "shared": launch.shared,
        "params": params,
    }


def _example(plan: Plan, sizes: Sizes) -> dict[str, Any]:
    return {
        "symbols": {name: sizes[name] for name in plan.symbols},
        "bytes": {name: tensor.span(sizes) for name, tensor in plan.tensors.items()},
        "grids": [[evaluate(dim, sizes) for dim in launch.grid] for launch in plan.launches],
    }


def read_manifest(stored: Mapping[str, Any], ptx: str) -> Plan:
    """The plan that a manifest describes, given the PTX that was written with it."""
    from ptxgen.ptx.parser import parse_module

    try:
        if stored["format"] > MANIFEST_FORMAT:
            raise InputError(f"the manifest has format {stored['format']}; this ptxgen reads up to {MANIFEST_FORMAT}")
        if stored["ptx"]["sha256"] != code_hash(ptx.replace("\r\n", "\n")):
            raise InputError("the manifest was not written with this PTX; emit both again")
        return _plan(stored, parse_module(ptx))
    except (KeyError, TypeError, IndexError, AttributeError) as error:
        raise InputError(f"this is not a whole ptxgen manifest: {type(error).__name__} {error}") from error


def _plan(stored: Mapping[str, Any], module: ir.Module) -> Plan:
    def dim(tree: Any) -> Dim:
        if isinstance(tree, list) and tree[0] in OPERATORS:
            return Operation(tree[0], dim(tree[1]), dim(tree[2]))
        return tree if isinstance(tree, int) else Symbol(tree, DTYPES[stored["symbols"][tree]])

    def argument(param: Mapping[str, Any]) -> Argument:
        source = tensors[param["tensor"]] if "tensor" in param else dim(param["value"])
        return Argument(param["name"], DTYPES[param["type"]], source)

    def launch(each: Mapping[str, Any]) -> Launch:
        kernel, (x, y, z), arguments = (
            module.entries[each["entry"]],
            map(dim, each["grid"]),
            map(argument, each["params"]),
        )
        return Launch(
            kernel, target, (x, y, z), tuple(each["block"]), each["shared"], tuple(arguments), (), module.variables
        )

    target, tensors = get_target(stored["target"]), {}
    for name, each in stored["tensors"].items():
        shape, strides = tuple(map(dim, each["shape"])), tuple(map(dim, each["strides"]))
        tensors[name] = Tensor(name, DTYPES[each["dtype"]], shape, strides, each["role"], each["alignment"])
    requirements = [Requirement(dim(each["condition"]), each["rule"]) for each in stored["requirements"]]
    return Plan(*map(launch, stored["launches"]), requirements=requirements)
