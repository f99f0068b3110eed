"""The arithmetic between a finished sum and the output."""

from collections.abc import Mapping, Sequence

from ptxgen.builder import Builder, Pointer, Value
from ptxgen.dtypes import f32
from ptxgen.kernels.activations import activate
from ptxgen.kernels.tiles.fragment import Fragment
from ptxgen.kernels.vectors import load_along, load_by_column
from ptxgen.ops.gemm.op import ALPHA, BETA, Gemm


class Fusion:
    """`activation(alpha * sum + beta * c + bias)`, in f32 and in that order whichever kernel applies it."""

    def __init__(self, b: Builder, op: Gemm) -> None:
        self._b, self._op = b, op
        self._bias = None if op.bias is None else b.tensor(op.bias)
        self._alpha = None if op.epilogue.alpha is None else b.size(ALPHA)
        self._beta = None if op.epilogue.beta is None else b.size(BETA)
        self.reads_output = self._beta is not None

    def biases(self, column: Value, offsets: Sequence[int]) -> Mapping[int, Value]:
        """The bias at `column` plus each offset, zero past the edge. Empty when there is no bias."""
        return {} if self._bias is None else load_along(self._bias, (column,), offsets)

    def fragment_biases(self, sums: Fragment, column: Value) -> Mapping[int, Value]:
        """The same for a fragment whose tile begins at `column`, in few registers."""
        return {} if self._bias is None else load_by_column(self._b, self._bias, (column,), sums)

    def previous(self, destination: Pointer, count: int, inside: Value) -> list[Value]:
        """What the output holds now, if it is needed. With a beta of zero it is not read: it may be garbage."""
        if self._beta is None:
            return []
        return destination.load_vector(self._op.out_dtype, count, inside & (self._beta != 0.0))

    def apply(self, total: Value, bias: Value | None, previous: Value | None = None) -> Value:
        b = self._b
        addend = bias
        if previous is not None and self._beta is not None:
            addend = b.fma(previous.to(f32), self._beta, 0.0 if bias is None else bias)
        if self._alpha is not None:
            # An explicit fma, so that ptxas has no product and sum to fuse in one kernel and not in another.
            total = b.fma(total, self._alpha, 0.0 if addend is None else addend)
        elif addend is not None:
            total = total + addend
        return activate(b, self._op.epilogue.activation, total)

    def apply_all(
        self, totals: Sequence[Value], biases: Mapping[int, Value], across: int, previous: Sequence[Value] = ()
    ) -> list[Value]:
        """Finish neighbouring sums, the first of which has the bias at `across`."""
        return [
            self.apply(total, biases.get(across + index), previous[index] if previous else None)
            for index, total in enumerate(totals)
        ]
