"""A gradient's way back through an activation."""

from functools import partial

from ptxgen.api.problem import Elementwise, Operation, Staging
from ptxgen.api.views import View
from ptxgen.dtypes import f32
from ptxgen.errors import InputError
from ptxgen.kernels.activation_backward import COUNT, activation_backward
from ptxgen.kernels.activations import FORMULAS
from ptxgen.ops.gemm.op import OUTPUT_DTYPES


def _to_problem(staging: Staging, x: View, gradient: View, out: View | None, activation: str) -> Elementwise:
    x.expect((f32,))
    gradient.expect(OUTPUT_DTYPES)
    if gradient.shape != x.shape:
        raise InputError(f"gradient must have the shape of x, {list(x.shape)}, but {gradient}")
    if activation not in FORMULAS:
        raise InputError(f"activation must be one of {', '.join(FORMULAS)}, not {activation!r}")
    result = staging.result(out, x.shape, gradient.dtype)
    tensors = {"x": staging.dense(x), "gradient": staging.dense(gradient), "out": staging.dense_output(result)}
    plan = partial(activation_backward, activation, gradient.dtype)
    return Elementwise(plan, {COUNT.name: x.size}, tensors, result, staging)


ACTIVATION_BACKWARD = Operation(("x", "gradient", "out"), _to_problem)
