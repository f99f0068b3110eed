"""Any op on arrays, with its sizes and types read off them."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import cache, partial
from itertools import product
from typing import Any

from ptxgen.api.dispatch import clear_cache, run
from ptxgen.api.options import CallOptions
from ptxgen.api.problem import Operation, Problem, Staging
from ptxgen.api.torch_op import TorchOp, parsed_options
from ptxgen.common.documents import DocumentError
from ptxgen.dtypes import DType
from ptxgen.errors import InputError
from ptxgen.opdef import Op, OpDef, Shape
from ptxgen.opdef.registry import definition_of
from ptxgen.plan import Symbol, Tensor, evaluate
from ptxgen.spec import load_spec

MOST_TENSORS = 8  # in PyTorch's schema
_called: dict[str, OpDef] = {}


def run_op(name: str, arrays: Sequence[Any], out: Any, keys: str, call_options: CallOptions) -> Any:
    if _called.setdefault(name, definition := definition_of(name)) is not definition:
        _called[name] = definition  # registered again, as in a notebook, and perhaps with the same classes
        clear_cache()
    operation = _operation(definition, keys)
    if len(arrays) != len(inputs := operation.names[:-1]):
        raise InputError(f"{name} takes {len(inputs)} arrays ({', '.join(inputs)}), not {len(arrays)}")
    return run(operation, (*arrays, out), (), (), call_options)


@cache
def _operation(definition: OpDef, keys: str) -> Operation:
    variants = _variants(definition, keys)
    names = tuple(tensor.name for tensor in _split(variants[0])[0])
    return Operation((*names, "out"), partial(_to_problem, variants), required=len(names))


@cache
def _variants(definition: OpDef, keys: str) -> list[Op]:
    """The op with these keys, for each choice of the dtypes that they leave open. The defaults come first."""
    if definition.calls:
        raise InputError(f"{definition.name} has a function of its own, which docs/python.md describes")
    given, own = json.loads(keys), {each.name: each for each in fields(definition.op)}
    for key in given.keys() - own.keys():
        known = ", ".join([*own, "out", *CallOptions.__annotations__])
        raise InputError(f"unknown keyword {key!r}; {definition.name} takes {known}")
    try:
        op = load_spec({"op": definition.name, **given}).op
    except DocumentError as error:
        raise InputError("\n".join(each.message for each in error.mistakes)) from None
    free = [each for name, each in own.items() if isinstance(each.default, DType) and name not in given]
    choices = product(*(dict.fromkeys([each.default, *each.metadata.get("choices", ())]) for each in free))
    return [replace(op, **{each.name: dtype for each, dtype in zip(free, row, strict=True)}) for row in choices]


def _split(op: Op) -> tuple[list[Tensor], Tensor]:
    inputs, written = ([each for each in op.tensors if (each.role == "input") == read] for read in (True, False))
    dense = all(each.is_dense for each in op.tensors)
    if not (inputs and dense and [each.role for each in written] == ["output"]):
        raise InputError(f"{op.name} cannot be called on arrays: that takes dense inputs and one dense output")
    return inputs, written[0]


def _inferred(variants: Sequence[Op], arrays: Sequence[tuple[Sequence[int], str]]) -> tuple[Op, Shape, tuple[int, ...]]:
    """From each input's shape and NumPy's name for its dtype: the op, its shape, and the shape of the result."""
    dtypes = [dtype for _, dtype in arrays]
    takes = {tuple(each.dtype.array_name for each in _split(op)[0]): op for op in reversed(variants)}
    if (op := takes.get(tuple(dtypes))) is None:
        known = " or ".join(f"({', '.join(each)})" for each in reversed(takes))
        raise InputError(f"{variants[0].name} takes arrays of {known}, not ({', '.join(dtypes)})")
    (inputs, output), axes = _split(op), dict[object, tuple[int, ...]]()
    given = [_by_axis(tensor, tuple(shape)) for tensor, (shape, _) in zip(inputs, arrays, strict=True)]
    for tensor, own in zip(inputs, given, strict=True):
        axes = dict(zip(tensor.shape, own, strict=True)) | axes
    default = definition_of(op).shape()
    sizes = {dim.name: math.prod(each) for dim, each in axes.items() if isinstance(dim, Symbol)}
    for name in default.extents.keys() - sizes.keys():
        raise InputError(f"{op.name} cannot be called on arrays: no input has {name} as one of its sizes")
    shape = replace(default, **{name: sizes[name] for name in default.extents})

    def expected(tensor: Tensor) -> list[tuple[int, ...]]:
        return [axes[dim] if isinstance(dim, Symbol) else (evaluate(dim, op.sizes(shape)),) for dim in tensor.shape]

    for tensor, own in zip(inputs, given, strict=True):
        if own != expected(tensor):
            wanted = f"[{', '.join(map(str, tensor.shape))}], which is {list(sum(expected(tensor), ()))}"
            raise InputError(f"{tensor.name} must have shape {wanted}, not {list(sum(own, ()))}")
    return op.suited_to([shape]), shape, sum(expected(output), ())


def _by_axis(tensor: Tensor, shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Further leading axes count as one, as a batch of sequences is so many rows."""
    if (extra := len(shape) - len(tensor.shape)) < 0 or (extra and len(tensor.shape) < 2):
        raise InputError(f"{tensor.name} must be [{', '.join(map(str, tensor.shape))}], but has shape {list(shape)}")
    return [shape[: extra + 1], *((size,) for size in shape[extra + 1 :])] if shape else []


def _to_problem(variants: Sequence[Op], staging: Staging, *views: Any) -> Problem:
    *given, out = views
    op, shape, result_shape = _inferred(variants, [(view.shape, view.dtype.array_name) for view in given])
    inputs, output = _split(op)
    if out:
        out.expect((output.dtype,))
    result = staging.result(out, result_shape, output.dtype)
    tensors: Mapping[str, Any] = {
        each.name: staging.dense(view, each.alignment) for each, view in zip(inputs, given, strict=True)
    }
    return Problem(op, shape, {**tensors, output.name: staging.dense_output(result)}, result, staging)


def _work(*arguments: Any) -> Any:
    *arrays, out, name, keys, _, call_options = arguments
    return run_op(name, [each for each in arrays if each is not None], out, keys, parsed_options(call_options))


def _like(*arguments: Any) -> Any:
    import torch

    *padded, name, keys, _, _ = arguments
    arrays = [
        (list(map(int, each.shape)), str(each.dtype).removeprefix("torch.")) for each in padded if each is not None
    ]
    op, _, shape = _inferred(_variants(definition_of(name), keys), arrays)
    return padded[0].new_empty(shape, dtype=getattr(torch, _split(op)[1].dtype.array_name))


_TENSORS = ", ".join(["Tensor x0", *(f"Tensor? x{index}" for index in range(1, MOST_TENSORS))])
TORCH_OPS = [TorchOp("call", _TENSORS, "str op, str keys, ", _work, _like, refusal="an op of your own has no gradient")]
