"""A factor of the product."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ptxgen.builder import Builder
from ptxgen.kernels.epilogue.step import ScalarStep, Sum

if TYPE_CHECKING:
    from ptxgen.plan.arrays import Array


class Alpha(ScalarStep):
    key, order, edge_value = "alpha", 20, -0.75

    def formula(self, operand: str) -> str:
        return f"alpha * {operand}"

    def apply(self, b: Builder, x: Sum, operand: None) -> Sum:
        return x.times(b, b.size(self.symbol))

    def reference(self, x: "Array", inputs: Mapping[str, "Array"]) -> "Array":
        import numpy as np

        return x * np.float32(self.setting)
