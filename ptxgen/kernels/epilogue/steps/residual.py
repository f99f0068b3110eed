"""Adding a tensor of the output's shape, last of all."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

from ptxgen.builder import Builder, Value
from ptxgen.dtypes import f32
from ptxgen.kernels.epilogue.step import (
    OUTPUT_DTYPES,
    Product,
    Run,
    Sum,
    TensorStep,
)
from ptxgen.opdef.keys import choice
from ptxgen.plan import Tensor

if TYPE_CHECKING:
    from ptxgen.plan.arrays import Array


class Residual(TensorStep):
    """It may be the output, because each element is read by the thread that then writes it, and by no other."""

    key, order, cost = "residual", 60, 2
    reads_rows = may_be_output = True
    schema: ClassVar = choice((*OUTPUT_DTYPES, "none"), "The dtype of a tensor shaped like the output, added last.")

    def tensors(self, product: Product) -> tuple[Tensor, ...]:
        return (product.like_output("residual", self.setting),)

    def describe(self, tensor: Tensor) -> str:
        return f"{tensor.dtype}, shaped like c"

    def formula(self, operand: str) -> str:
        return f"{operand} + residual"

    def load(self, b: Builder, product: Product, run: Run) -> Sequence[Value]:
        return run.load("residual")

    def apply(self, b: Builder, x: Sum, operand: Value) -> Sum:
        # With its rounding named, ptxas cannot fuse it with an activation's product in only some kernels.
        return Sum(b.compute(f32, "add.rn.f32", x.value(b), operand.to(f32)))

    def reference(self, x: "Array", inputs: Mapping[str, "Array"]) -> "Array":
        result: Array = x + inputs["residual"].astype(x.dtype)
        return result

    def error_gain(self, peak: float) -> float:
        """A term within [-1, 1] can halve the `max(1, |value|)` that an error is measured against."""
        return 2.0
