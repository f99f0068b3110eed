"""Adding a value to each column of the product. In a grouped GEMM each expert has its own, and padding has none."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from ptxgen.builder import Builder, Value
from ptxgen.kernels.epilogue.step import OUTPUT_DTYPES, Place, Prefetched, Product, Sum, TensorStep
from ptxgen.opdef.keys import choice
from ptxgen.plan import Tensor

if TYPE_CHECKING:
    from ptxgen.plan.arrays import Array


class Bias(TensorStep):
    key, order, cost = "bias", 40, 2
    schema: ClassVar = choice((*OUTPUT_DTYPES, "none"), "The dtype of a vector of n values, or of one for each expert.")

    def tensors(self, product: Product) -> tuple[Tensor, ...]:
        experts = () if product.experts is None else (product.experts,)
        return (Tensor.dense("bias", self.setting, (*experts, product.b.shape[-1])),)

    def formula(self, operand: str) -> str:
        return f"{operand} + bias"

    def prefetch(self, b: Builder, product: Product, place: Place) -> Prefetched:
        bias = b.tensor(*self.tensors(product))
        if product.experts is None:
            columns = place.by_column(b, bias)
        else:
            columns = place.by_column(b, bias, place.batch, when=place.batch < b.size(product.experts))
        return lambda down, across: columns[across]

    def apply(self, b: Builder, x: Sum, operand: Value) -> Sum:
        return x.plus(operand)

    def reference(self, x: "Array", inputs: Mapping[str, "Array"]) -> "Array":
        result: Array = x + inputs["bias"].astype(x.dtype)
        return result
