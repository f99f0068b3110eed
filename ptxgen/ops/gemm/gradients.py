"""The derivatives of `torch.ops.ptxgen.matmul`, in terms of ptxgen's own ops, so that they can be traced too."""

import json
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ptxgen.ops.gemm.call_epilogue import activation_name, halves

_RESIDUAL = 11  # its place among the op's arguments


class Matmul(NamedTuple):
    """The op's arguments, after the function that calls an op by its name."""

    apply: Callable[..., Any]
    a: Any
    b: Any
    bias: Any
    scale_a: Any
    scale_b: Any
    activation: str | None
    alpha: float
    beta: float
    tf32: bool
    out_dtype: Any
    call_options: str

    def has_derivative(self) -> bool:
        return bool(self.a.dtype.itemsize > 1)

    def gradients(self, gradient: Any, wanted: Sequence[bool]) -> list[Any]:
        """Of a, b, the bias and the residual, from that of the result."""
        gradients: list[Any] = [None] * len(wanted)
        if any(wanted[:3]):
            gradients[:3] = self._of_operands(gradient, wanted)
        if any(wanted[_RESIDUAL:]):
            gradients[_RESIDUAL] = gradient
        return gradients

    def tangent(self, result: Any, tangents: Sequence[Any]) -> Any:
        """Of the result, from those of a, b, the bias and the residual, any of which may be None."""
        total = result.new_zeros(result.shape, dtype=torch.float32)
        if any(each is not None for each in tangents[:3]):
            total = self._from_operands(total, *tangents[:3])
        return sum((each for each in tangents[_RESIDUAL:] if each is not None), total).to(result.dtype)

    def _of_operands(self, gradient: Any, wanted: Sequence[bool]) -> tuple[Any, Any, Any]:
        a, b, bias = self.a, self.b, self.bias
        if gradient.dtype != a.dtype or (wanted[2] and activation_name(self.activation) != "none"):
            gradient = gradient.float()  # the bias would add up a rounding error from every row
        gradient = self._through_activation(gradient)
        if b.dim() == 1:
            b, gradient = b.unsqueeze(1), gradient.unsqueeze(-1)
        if a.dim() == 1:
            a, gradient = a.unsqueeze(0), gradient.unsqueeze(-2)
        of_a = of_b = of_bias = None
        narrow = gradient.to(a.dtype)
        if wanted[0]:
            of_a = self._gradient_of(a, narrow, b.mT).reshape(self.a.shape)
        if wanted[1]:
            of_b = self._gradient_of(b, a.mT, narrow).reshape(self.b.shape)
        if wanted[2]:  # the sums of the columns
            rows = gradient.flatten(0, -2)
            of_bias = self._product(rows.new_ones(rows.shape[0]), rows, bias.dtype).reshape(bias.shape)
        return of_a, of_b, of_bias

    def _from_operands(self, zeros: Any, of_a: Any, of_b: Any, of_bias: Any) -> Any:
        gated = halves(self.activation) > 1
        total = torch.cat([zeros, zeros], -1) if gated else zeros
        if of_a is not None:
            total = total + self._product(of_a.to(self.a.dtype), self.b, torch.float32, self.alpha)
        if of_b is not None:
            total = total + self._product(self.a, of_b.to(self.b.dtype), torch.float32, self.alpha)
        if of_bias is not None:
            total = total + of_bias.float().reshape(total.shape[-1:] if self.b.dim() > 1 else ())
        if not gated:
            return self._through_activation(total)
        return (total * self._through_activation(zeros + 1)).unflatten(-1, (2, -1)).sum(-2)

    def _through_activation(self, gradient: Any) -> Any:
        """The fused kernel never stored the activation's input, so it is computed again."""
        if (name := activation_name(self.activation)) == "none":
            return gradient
        x = self._product(self.a, self.b, torch.float32, self.alpha, self.bias)
        return self.apply("activation_backward", x, gradient, name, None, self._backward_options())

    def _gradient_of(self, operand: Any, left: Any, right: Any) -> Any:
        """`alpha * left @ right`. The batch axes along which `operand` was broadcast join k, to be summed in f32."""
        if transposed := bool(operand.stride(-2) == 1 and operand.stride(-1) != 1):  # as a layer's `weight.T` is
            left, right = right.mT, left.mT
        batch = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        own, rank = (*[1] * (len(batch) + 2 - operand.dim()), *operand.shape[:-2]), len(batch)
        if summed := [axis for axis in range(rank) if own[axis] != batch[axis]]:
            kept = [axis for axis in range(rank) if axis not in summed]
            k = math.prod(batch[axis] for axis in summed) * right.shape[-2]

            def folded(each: Any) -> Any:
                moved = each.expand(*batch, -1, -1).permute(*kept, *summed, rank, rank + 1)
                return moved.reshape(*(batch[axis] for axis in kept), k, each.shape[-1])

            left, right = folded(left.mT).mT, folded(right)
        product = self._product(left, right, operand.dtype, self.alpha)
        return product.mT if transposed else product

    def _product(self, a: Any, b: Any, dtype: Any, alpha: float = 1.0, bias: Any = None) -> Any:
        return self.apply(
            "matmul", a, b, bias, None, None, None, alpha, 0.0, self.tf32, dtype, self._backward_options()
        )

    def _backward_options(self) -> str:
        """A `kernel` was chosen for the forward product's shape and layout, and may not fit the others."""
        call_options = {key: value for key, value in json.loads(self.call_options or "{}").items() if key != "kernel"}
        return json.dumps(call_options) if call_options else ""
