"""Adding a multiple of what the output holds, as in BLAS."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ptxgen.builder import Builder, Value
from ptxgen.kernels.epilogue.step import Product, Run, ScalarStep, Sum

if TYPE_CHECKING:
    from ptxgen.plan.arrays import Array


class Beta(ScalarStep):
    key, order, edge_value = "beta", 30, 0.5
    reads_rows = reads_output = True

    def check(self, product: Product) -> None:
        if product.output.shape[-1] != product.b.shape[-1]:
            raise self.refusal(
                "beta adds out before the activation, but a gated one makes out half as wide; use residual"
            )

    def formula(self, operand: str) -> str:
        return f"{operand} + beta * c"

    def load(self, b: Builder, product: Product, run: Run) -> Sequence[Value]:
        """With a beta of zero the output is not read, as it may be garbage."""
        return run.load(product.output.name, when=b.size(self.symbol) != 0.0)

    def apply(self, b: Builder, x: Sum, operand: Value) -> Sum:
        return x.plus(operand, b.size(self.symbol))

    def reference(self, x: "Array", inputs: Mapping[str, "Array"]) -> "Array":
        import numpy as np

        return x + np.float32(self.setting) * inputs["c"].astype(np.float64) if self.setting else x
