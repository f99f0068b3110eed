"""The epilogue's keywords, which `matmul` and `grouped_matmul` share."""

from collections.abc import Sequence
from typing import Any

from ptxgen.api.problem import Staging, result_dtype
from ptxgen.api.views import View
from ptxgen.dtypes import DType
from ptxgen.errors import InputError, suggest
from ptxgen.kernels.epilogue.section import ACTIVATIONS, Epilogue
from ptxgen.kernels.epilogue.step import OUTPUT_DTYPES
from ptxgen.spec.schema import spelling


def activation_name(given: Any) -> str:
    name = "none" if given is None else spelling(given) if isinstance(given, str) else None
    known = ["none", *ACTIVATIONS]
    if name is None or name not in known:
        raise InputError(f"activation cannot be {given!r}; {suggest(str(given), known)}")
    return name


def halves(activation: Any) -> int:
    return Epilogue(activation=activation_name(activation)).halves


def output_columns(n: int, activation: Any) -> int:
    if n % halves(activation):
        raise InputError(f"{activation} takes the gate and the up projection from b, so n must be even, not {n}")
    return n // halves(activation)


def epilogue_of(bias: View | None, activation: Any, residual: View | None) -> Epilogue:
    return Epilogue(
        bias=bias.dtype if bias else None,
        activation=activation_name(activation),
        residual=residual.dtype if residual else None,
    )


def output(
    staging: Staging, out: View | None, residual: View | None, shape: tuple[int, ...], out_dtype: Any, usual: DType
) -> View:
    """By default it has the residual's dtype, so that a residual stream is not narrowed layer by layer."""
    if residual:
        residual.expect(OUTPUT_DTYPES)
        if residual.shape != shape:
            raise InputError(f"residual must have the result's shape, {list(shape)}, but {residual}")
    return staging.result(
        out, shape, result_dtype(out_dtype, out, residual.dtype if residual else usual, OUTPUT_DTYPES)
    )


def staged_outputs(
    staging: Staging, outputs: Sequence[View], is_read: bool = False
) -> tuple[dict[str, View], dict[str, Any]]:
    """The op's tensors and the shape's keys, for the output and then the residual if there is one."""
    c = staging.output(outputs[0], is_read)
    if len(outputs) == 1:
        return {"c": c.view}, c.shape_keys("c")
    residual = staging.input(outputs[1], "n")
    staging.allow_in_place(residual.view, c.view)
    return {"c": c.view, "residual": residual.view}, c.shape_keys("c") | residual.shape_keys("r")
