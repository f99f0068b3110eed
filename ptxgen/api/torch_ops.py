"""The calls as PyTorch custom ops, `torch.ops.ptxgen.*`, which `torch.compile` and `torch.export` trace through.

Importing this module registers them. Each call's op has a twin, `NAME_into`, that writes its last tensor.
"""

import json
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch

from ptxgen.api import any_op
from ptxgen.api.libraries.base import stream_handle
from ptxgen.api.libraries.pytorch import PyTorch
from ptxgen.api.problem import result_dtype
from ptxgen.api.torch_autograd import apply, autograd_kernel, autograd_kernel_into, refusal
from ptxgen.api.torch_op import TORCH_OPS, TorchOp
from ptxgen.dtypes import bf16, f16, f32
from ptxgen.errors import InputError
from ptxgen.opdef.registry import built_in_ops, definition_of

_library = torch.library.Library("ptxgen", "DEF")
_AUTOCAST_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def call(
    name: str,
    arrays: Sequence[Any],
    options: Sequence[Any],
    out_dtype: Any,
    call_options: Mapping[str, Any],
    optional: Sequence[Any] = (),
) -> Any:
    if "stream" in call_options:
        rest = {key: value for key, value in call_options.items() if key != "stream"}
        if call_options["stream"] is None:
            return call(name, arrays, options, out_dtype, rest, optional)
        if torch.compiler.is_compiling():
            raise InputError("under torch.compile or torch.export a call runs on the current stream; leave stream out")
        stream, place = stream_handle(call_options["stream"]), arrays[0].device
        with PyTorch(torch).on_stream(stream, place.index) if place.type == "cuda" else nullcontext():
            return call(name, arrays, options, out_dtype, rest, optional)
    *inputs, out = arrays
    if (count := TORCH_OPS[name].autocast) and out is None:
        inputs[:count] = _autocast(inputs[:count])
    settings = (
        *options,
        None if out_dtype is None else _torch_dtype(out_dtype),
        as_text(call_options) if call_options else "",
        *optional,
    )
    if out is not None:
        getattr(torch.ops.ptxgen, f"{name}_into")(*inputs, out, *settings)
        return out
    return apply(name, *inputs, *settings)


def _autocast(operands: list[Any]) -> list[Any]:
    """As `F.linear` would take them. FP8 is narrower already."""
    kind = operands[0].device.type
    if kind not in ("cpu", "cuda") or not torch.is_autocast_enabled(kind) or operands[0].dtype not in _AUTOCAST_DTYPES:
        return operands
    dtype = torch.get_autocast_dtype(kind)
    return [
        each.to(dtype) if isinstance(each, torch.Tensor) and each.dtype in _AUTOCAST_DTYPES else each
        for each in operands
    ]


@torch.compiler.assume_constant_result
def _torch_dtype(out_dtype: Any) -> Any:
    return getattr(torch, result_dtype(out_dtype, None, f32, (f32, f16, bf16)).array_name)


def as_text(keywords: Mapping[str, Any]) -> str:
    return _as_text(_constant(keywords))  # type: ignore[no-any-return]


@torch.compiler.assume_constant_result
def _as_text(call_options: Mapping[str, Any]) -> str:
    """An op's schema has no type for a dict."""
    return json.dumps(call_options, default=str)


def _constant(value: Any) -> Any:
    """The tracer takes a path for an object, and with `dynamic=True` a tile's sides for sizes that may change."""
    if isinstance(value, dict):
        return {key: _constant(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [_constant(each) for each in value]
    if isinstance(value, int) and not isinstance(value, bool):
        return operator.index(value)
    return str(value) if isinstance(value, os.PathLike) else value


def _in_one_place(arguments: Sequence[Any]) -> None:
    """One meta tensor sends a call to the op's fake, whose result would pass for a real one."""
    if len(places := {str(each.device) for each in arguments if isinstance(each, torch.Tensor)}) > 1:
        raise InputError(f"all arrays must be in one place, but they are on {' and '.join(sorted(places))}")


def _no_gradient(gradient: Any, shape: Any, dtype: Any, name: str) -> Any:
    raise refusal(name)


def _define(name: str, schema: str, work: Callable[..., Any], like: Callable[..., Any]) -> None:
    def fake(*arguments: Any) -> Any:
        _in_one_place(arguments)
        return like(*arguments)

    _library.define(name + schema, tags=torch.Tag.pt2_compliant_tag)
    _library.impl(name, work, "CompositeExplicitAutograd")
    _library.impl(name, (autograd_kernel_into if name.endswith("_into") else autograd_kernel)(name), "Autograd")
    torch.library.register_fake(f"ptxgen::{name}", fake, lib=_library)


def _register(op: TorchOp) -> None:
    name, tensors = op.name, op.tensors
    TORCH_OPS[name] = op
    settings = ", ".join([f"{op.options}ScalarType? out_dtype, str how", *(f"{each}=None" for each in op.optional)])
    count, twin, total = tensors.count(",") + 1, f"{name}_into", op.required + len(op.optional)

    # The dispatcher leaves out the last arguments where they have their defaults.
    def work(*arguments: Any) -> Any:
        return op.work(*arguments, *[None] * (total + 1 - len(arguments)))

    def like(*arguments: Any) -> Any:
        return op.like(*arguments, *[None] * (total - len(arguments)))

    def into(*arguments: Any) -> None:
        work(*arguments)

    def count_the_write(*arguments: Any) -> None:
        """`work` sees only what a subclass wraps, and autograd watches the wrapper."""
        torch.autograd.graph.increment_version(arguments[count])
        with torch._C._AutoDispatchBelowADInplaceOrView():
            getattr(torch.ops.ptxgen, twin)(*arguments)

    def resolve_negation(*arguments: Any) -> None:
        """PyTorch's own fallback expects an op to return what it writes."""
        if arguments[count].is_neg():
            raise InputError("out is a negated view, which cannot be written")
        getattr(torch.ops.ptxgen, twin)(*(each.resolve_neg() if torch.is_tensor(each) else each for each in arguments))

    _define(name, f"({tensors}, {settings}) -> Tensor", lambda *given: work(*given[:count], None, *given[count:]), like)
    _define(twin, f"({tensors}, Tensor(a!) out, {settings}) -> ()", into, lambda *given: None)
    _library.impl(twin, count_the_write, "ADInplaceOrView")
    _library.impl(twin, resolve_negation, "Negative")


_define(
    "no_gradient",
    "(Tensor gradient, SymInt[] shape, ScalarType dtype, str name) -> Tensor",
    _no_gradient,
    lambda gradient, shape, dtype, name: gradient.new_empty(shape, dtype=dtype),
)
_DEFINITIONS = map(definition_of, built_in_ops())
for _op in (*any_op.TORCH_OPS, *(op for each in _DEFINITIONS for op in each.part(each.torch_ops))):
    _register(_op)
