"""A gradient's way back through an activation."""

from functools import partial

from ptxgen.api.problem import Elementwise, Operation, Staging
from ptxgen.api.views import View
from ptxgen.dtypes import f32
from ptxgen.errors import InputError
from ptxgen.kernels.activation_backward import COLUMNS, COUNT, activation_backward
from ptxgen.kernels.epilogue.section import ACTIVATIONS
from ptxgen.kernels.epilogue.step import OUTPUT_DTYPES


def _to_problem(staging: Staging, x: View, gradient: View, out: View | None, activation: str) -> Elementwise:
    x.expect((f32,))
    gradient.expect(OUTPUT_DTYPES)
    if activation not in ACTIVATIONS:
        raise InputError(f"activation must be one of {', '.join(ACTIVATIONS)}, not {activation!r}")
    sizes = {COUNT.name: gradient.size}
    if ACTIVATIONS[activation].halves == 1:
        if gradient.shape != x.shape:
            raise InputError(f"gradient must have the shape of x, {list(x.shape)}, but {gradient}")
    elif gradient.shape and x.shape == (*gradient.shape[:-1], 2 * gradient.shape[-1]):
        sizes[COLUMNS.name] = gradient.shape[-1]
    else:
        raise InputError(f"for {activation}, x must be twice as wide as gradient, but {x} and {gradient}")
    result = staging.result(out, x.shape, gradient.dtype)
    tensors = {"x": staging.dense(x), "gradient": staging.dense(gradient), "out": staging.dense_output(result)}
    plan = partial(activation_backward, activation, gradient.dtype)
    return Elementwise(plan, sizes, tensors, result, staging)


ACTIVATION_BACKWARD = Operation(("x", "gradient", "out"), _to_problem)
