"""`grouped_matmul`."""

from dataclasses import replace
from typing import Any, Unpack

from ptxgen.api.dispatch import run
from ptxgen.api.options import CallOptions
from ptxgen.api.problem import Operation, Problem, Staging
from ptxgen.api.torch_op import TorchOp, needs_torch_op, parsed_options
from ptxgen.api.views import View
from ptxgen.dtypes import INTEGERS, s32, u32
from ptxgen.errors import InputError
from ptxgen.kernels.epilogue.step import OUTPUT_DTYPES
from ptxgen.ops.gemm.call_epilogue import epilogue_of, output, output_columns, staged_outputs
from ptxgen.ops.grouped_gemm.op import DTYPES, MAX_EXPERTS, GroupedGemm, GroupedShape


def grouped_matmul(
    a: Any,
    b: Any,
    ids: Any,
    *,
    bias: Any = None,
    activation: str | None = None,
    residual: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    **call_options: Unpack[CallOptions],
) -> Any:
    """`out[r] = activation(a[r] @ b[ids[r]].T + bias[ids[r]]) + residual[r]` for b of [experts, n, k].

    A row whose id names no expert has zeros for its product and its bias.
    """
    arrays = a, b, ids, bias, residual, out
    if needs_torch_op(arrays):
        from ptxgen.api import torch_ops

        return torch_ops.call(
            "grouped_matmul", (a, b, ids, out), (), out_dtype, call_options, (bias, activation, residual)
        )
    return run(GROUPED_MATMUL, arrays, (activation, out_dtype), (), call_options)


def _to_problem(
    staging: Staging,
    a: View,
    b: View,
    ids: View,
    bias: View | None,
    residual: View | None,
    out: View | None,
    activation: Any,
    out_dtype: Any,
) -> Problem:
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
    result = output(staging, out, residual, (m, output_columns(n, activation)), out_dtype, a.dtype)

    rows, weights = staging.input(a, "n"), staging.input(b, "n")
    tensors, keys = staged_outputs(staging, [result, residual] if residual else [result])
    ids = replace(ids, dtype=u32) if ids.dtype == s32 else ids  # a negative one is padding either way
    tensors |= {"a": rows.view, "b": weights.view, "ids": staging.dense(ids, dtype=u32)}
    if bias:
        bias.expect(OUTPUT_DTYPES)
        if bias.shape != (experts, n):
            raise InputError(f"bias must have shape [{experts}, {n}], a row for each expert, but {bias}")
        tensors["bias"] = staging.dense(bias)
    keys |= rows.shape_keys("a") | weights.shape_keys("b")
    shape = GroupedShape(m, n, k, experts, **keys)
    op = GroupedGemm(a.dtype, b.dtype, result.dtype, epilogue=epilogue_of(bias, activation, residual))
    return Problem(op.suited_to([shape]), shape, tensors, result, staging)


GROUPED_MATMUL = Operation(("a", "b", "ids", "bias", "residual", "out"), _to_problem, required=3)


def _grouped_matmul(a: Any, b: Any, ids: Any, out: Any, *rest: Any) -> Any:
    out_dtype, call_options, bias, activation, residual = rest
    arrays = a, b, ids, bias, residual, out
    return run(GROUPED_MATMUL, arrays, (activation, out_dtype), (), parsed_options(call_options))


def _like_grouped_matmul(a: Any, b: Any, ids: Any, *rest: Any) -> Any:
    out_dtype, _, _, activation, residual = rest
    dtype = out_dtype or (a if residual is None else residual).dtype
    return a.new_empty((a.shape[0], output_columns(b.shape[1], activation)), dtype=dtype)


TORCH_OPS = [
    TorchOp(
        "grouped_matmul",
        "Tensor a, Tensor b, Tensor ids",
        "",
        _grouped_matmul,
        _like_grouped_matmul,
        optional=("Tensor? bias", "str? activation", "Tensor? residual"),
    )
]
