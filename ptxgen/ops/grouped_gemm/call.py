"""`grouped_matmul`."""

from dataclasses import replace
from typing import Any, Unpack

from ptxgen.api.dispatch import run
from ptxgen.api.options import CallOptions
from ptxgen.api.problem import Operation, Problem, Staging, result_dtype
from ptxgen.api.torch_op import TorchOp, needs_torch_op, parsed_options
from ptxgen.api.views import View
from ptxgen.dtypes import INTEGERS, s32, u32
from ptxgen.errors import InputError
from ptxgen.kernels.epilogue.step import OUTPUT_DTYPES
from ptxgen.ops.grouped_gemm.op import DTYPES, MAX_EXPERTS, GroupedGemm, GroupedShape


def grouped_matmul(
    a: Any, b: Any, ids: Any, *, out: Any = None, out_dtype: Any = None, **call_options: Unpack[CallOptions]
) -> Any:
    """`out[r] = a[r] @ b[ids[r]].T` for a of [m, k] and b of [experts, n, k]. Any other id gives zeros."""
    arrays = a, b, ids, out
    if needs_torch_op(arrays):
        from ptxgen.api import torch_ops

        return torch_ops.call("grouped_matmul", arrays, (), out_dtype, call_options)
    return run(GROUPED_MATMUL, arrays, (out_dtype,), (), call_options)


def _to_problem(staging: Staging, a: View, b: View, ids: View, out: View | None, out_dtype: Any) -> Problem:
    a.expect(DTYPES)
    b.expect((a.dtype,))
    ids.expect(INTEGERS)
    if len(a.shape) != 2:
        raise InputError(f"a must be [m, k], but {a}")
    m, k = a.shape
    if len(b.shape) != 3 or b.shape[2] != k:
        raise InputError(f"b must be [experts, n, k] with a's k, {k}, but {b}")
    experts, n, _ = b.shape
    if experts > MAX_EXPERTS:
        raise InputError(f"b can have at most {MAX_EXPERTS} experts, but {b}")
    if ids.shape != (m,):
        raise InputError(f"ids must have shape [{m}], an expert for each row of a, but {ids}")
    result = staging.result(out, (m, n), result_dtype(out_dtype, out, a.dtype, OUTPUT_DTYPES))

    rows, weights, product = staging.input(a, "n"), staging.input(b, "n"), staging.output(result)
    ids = replace(ids, dtype=u32) if ids.dtype == s32 else ids  # a negative one is padding either way
    tensors = {"a": rows.view, "b": weights.view, "c": product.view, "ids": staging.dense(ids, dtype=u32)}
    keys: dict[str, Any] = rows.shape_keys("a") | weights.shape_keys("b") | product.shape_keys("c")
    shape = GroupedShape(m, n, k, experts, **keys)
    return Problem(GroupedGemm(a.dtype, b.dtype, result.dtype).suited_to([shape]), shape, tensors, result, staging)


GROUPED_MATMUL = Operation(("a", "b", "ids", "out"), _to_problem, required=3)


def _grouped_matmul(a: Any, b: Any, ids: Any, out: Any, out_dtype: Any, call_options: str) -> Any:
    return run(GROUPED_MATMUL, (a, b, ids, out), (out_dtype,), (), parsed_options(call_options))


def _like_grouped_matmul(a: Any, b: Any, *rest: Any) -> Any:
    return a.new_empty((a.shape[0], b.shape[1]), dtype=rest[-2] or a.dtype)


TORCH_OPS = [TorchOp("grouped_matmul", "Tensor a, Tensor b, Tensor ids", "", _grouped_matmul, _like_grouped_matmul)]
