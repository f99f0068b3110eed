"""The calls as PyTorch custom ops, `torch.ops.ptxgen.*`, which `torch.compile` and `torch.export` trace through.

Importing this module registers them. Each call's op has a twin, `NAME_into`, that writes its last tensor.
"""

import json
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import lru_cache
from typing import Any

import torch

from ptxgen.api.dispatch import run
from ptxgen.api.how import How
from ptxgen.api.libraries.base import stream_handle
from ptxgen.api.libraries.pytorch import PyTorch
from ptxgen.api.ops.activation_backward import ACTIVATION_BACKWARD
from ptxgen.api.ops.gemm import MATMUL
from ptxgen.api.ops.grouped_gemm import GROUPED_MATMUL
from ptxgen.api.ops.q4k_gemv import Q4K_MATVEC
from ptxgen.api.problem import result_dtype
from ptxgen.api.torch_autograd import apply, autograd_kernel, autograd_kernel_into, refusal
from ptxgen.dtypes import f32
from ptxgen.errors import InputError
from ptxgen.ops.gemm import OUTPUT_DTYPES

_library = torch.library.Library("ptxgen", "DEF")
_AUTOCAST_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def matmul(
    arrays: Sequence[Any],
    activation: str | None,
    alpha: float,
    beta: float,
    out_dtype: Any,
    tf32: bool,
    how: Mapping[str, Any],
) -> Any:
    return call("matmul", arrays, (activation, alpha, beta, tf32), out_dtype, how)


def call(name: str, arrays: Sequence[Any], options: Sequence[Any], out_dtype: Any, how: Mapping[str, Any]) -> Any:
    if "stream" in how:
        rest = {key: value for key, value in how.items() if key != "stream"}
        if how["stream"] is None:
            return call(name, arrays, options, out_dtype, rest)
        if torch.compiler.is_compiling():
            raise InputError("under torch.compile or torch.export a call runs on the current stream; leave stream out")
        stream, place = stream_handle(how["stream"]), arrays[0].device
        with PyTorch(torch).on_stream(stream, place.index) if place.type == "cuda" else nullcontext():
            return call(name, arrays, options, out_dtype, rest)
    *inputs, out = arrays
    if name == "matmul" and out is None:
        inputs[:3] = _autocast(inputs[:3])
    settings = (
        *options,
        None if out_dtype is None else _torch_dtype(out_dtype),
        _as_text(_constant(how)) if how else "",
    )
    if out is not None:
        getattr(torch.ops.ptxgen, f"{name}_into")(*inputs, out, *settings)
        return out
    return apply(name, *inputs, *settings)


def _autocast(operands: list[Any]) -> list[Any]:
    """a, b and the bias, as `F.linear` would take them. FP8 is narrower already."""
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
    return getattr(torch, result_dtype(out_dtype, None, f32, OUTPUT_DTYPES).array_name)


@torch.compiler.assume_constant_result
def _as_text(how: Mapping[str, Any]) -> str:
    """An op's schema has no type for a dict."""
    return json.dumps(how, default=str)


def _constant(value: Any) -> Any:
    """The tracer takes a path for an object, and with `dynamic=True` a tile's sides for sizes that may change."""
    if isinstance(value, dict):
        return {key: _constant(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [_constant(each) for each in value]
    if isinstance(value, int) and not isinstance(value, bool):
        return operator.index(value)
    return str(value) if isinstance(value, os.PathLike) else value


@lru_cache(maxsize=256)
def _from_text(how: str) -> How:
    parsed: How = json.loads(how or "{}")
    return parsed


def _matmul(a: Any, b: Any, bias: Any, scale_a: Any, scale_b: Any, out: Any, *settings: Any) -> Any:
    activation, alpha, beta, tf32, out_dtype, how = settings
    options = activation, alpha != 1.0, beta != 0.0, out_dtype, tf32
    return run(MATMUL, (a, b, bias, scale_a, scale_b, out), options, (alpha, beta), _from_text(how).copy())


def _grouped_matmul(a: Any, b: Any, ids: Any, out: Any, out_dtype: Any, how: str) -> Any:
    return run(GROUPED_MATMUL, (a, b, ids, out), (out_dtype,), (), _from_text(how).copy())


def _q4k_matvec(w: Any, x: Any, up: Any, out: Any, out_dtype: Any, how: str) -> Any:
    return run(Q4K_MATVEC, (w, x, up, out), (out_dtype,), (), _from_text(how).copy())


def _activation_backward(x: Any, gradient: Any, activation: str, how: str) -> Any:
    return run(ACTIVATION_BACKWARD, (x, gradient, None), (activation,), (), _from_text(how).copy())


def _like_matmul(a: Any, b: Any, *rest: Any) -> Any:
    torch._check(a.shape[-1] == b.shape[-2:][0], lambda: "b must have a row for each column of a")
    shape = (*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *b.shape[1:][-1:])
    return a.new_empty(shape, dtype=rest[-2] or (torch.bfloat16 if a.dtype.itemsize == 1 else a.dtype))


def _like_grouped_matmul(a: Any, b: Any, *rest: Any) -> Any:
    return a.new_empty((a.shape[0], b.shape[1]), dtype=rest[-2] or a.dtype)


def _like_q4k_matvec(w: Any, x: Any, *rest: Any) -> Any:
    return x.new_empty((*x.shape[:-1], w.shape[0]), dtype=rest[-2] or x.dtype)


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


def _register(name: str, tensors: str, options: str, work: Callable[..., Any], like: Callable[..., Any]) -> None:
    settings, count, twin = f"{options}ScalarType? out_dtype, str how", tensors.count(",") + 1, f"{name}_into"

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
_define(
    "activation_backward",
    "(Tensor x, Tensor gradient, str activation, str how) -> Tensor",
    _activation_backward,
    lambda x, gradient, *rest: gradient.new_empty(x.shape),
)
_register(
    "matmul",
    "Tensor a, Tensor b, Tensor? bias, Tensor? scale_a, Tensor? scale_b",
    "str? activation, float alpha, float beta, bool tf32, ",
    _matmul,
    _like_matmul,
)
_register("grouped_matmul", "Tensor a, Tensor b, Tensor ids", "", _grouped_matmul, _like_grouped_matmul)
_register("q4k_matvec", "Tensor w, Tensor x, Tensor? up", "", _q4k_matvec, _like_q4k_matvec)
