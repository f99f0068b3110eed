"""`matmul` as PyTorch sees it."""

from typing import Any

import torch

from ptxgen.api.dispatch import run
from ptxgen.api.torch_op import TorchOp, parsed_options
from ptxgen.ops.gemm.activation_backward import ACTIVATION_BACKWARD
from ptxgen.ops.gemm.call import MATMUL
from ptxgen.ops.gemm.call_epilogue import output_columns
from ptxgen.ops.gemm.gradients import Matmul


def _matmul(a: Any, b: Any, bias: Any, scale_a: Any, scale_b: Any, out: Any, *settings: Any) -> Any:
    activation, alpha, beta, tf32, out_dtype, call_options, residual = settings
    options = activation, alpha != 1.0, beta != 0.0, out_dtype, tf32
    return run(
        MATMUL, (a, b, bias, scale_a, scale_b, residual, out), options, (alpha, beta), parsed_options(call_options)
    )


def _like_matmul(a: Any, b: Any, *rest: Any) -> Any:
    torch._check(a.shape[-1] == b.shape[-2:][0], lambda: "b must have a row for each column of a")
    *_, activation, _, _, _, out_dtype, _, residual = rest
    columns = [output_columns(n, activation) for n in b.shape[1:][-1:]]
    shape = (*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns)
    usual = residual.dtype if residual is not None else torch.bfloat16 if a.dtype.itemsize == 1 else a.dtype
    return a.new_empty(shape, dtype=out_dtype or usual)


def _derivatives(*arguments: Any) -> Matmul | None:
    return rules if (rules := Matmul(*arguments)).has_derivative() else None


def _activation_backward(x: Any, gradient: Any, out: Any, activation: str, out_dtype: Any, call_options: str) -> Any:
    return run(ACTIVATION_BACKWARD, (x, gradient, out), (activation,), (), parsed_options(call_options))


TORCH_OPS = [
    TorchOp(
        "matmul",
        "Tensor a, Tensor b, Tensor? bias, Tensor? scale_a, Tensor? scale_b",
        "str? activation, float alpha, float beta, bool tf32, ",
        _matmul,
        _like_matmul,
        _derivatives,
        refusal="matmul on FP8 operands has no gradient",
        autocast=3,
        optional=("Tensor? residual",),
    ),
    TorchOp(
        "activation_backward",
        "Tensor x, Tensor gradient",
        "str activation, ",
        _activation_backward,
        lambda x, gradient, *rest: gradient.new_empty(x.shape),
        refusal="matmul with an activation has no second derivative",
    ),
]
