"""The ops' autograd kernels: a derivative is right, or asking for it raises.

`torch.library.register_autograd` cannot serve, because it drops forward-mode tangents without a word.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from ptxgen.api.torch_gradients import Matmul
from ptxgen.errors import InputError, PtxgenError

_REFUSALS = {
    "matmul": "matmul on FP8 operands has no gradient",
    "activation_backward": "matmul with an activation has no second derivative",
}


def refusal(name: str) -> PtxgenError:
    return PtxgenError(_REFUSALS.get(name, f"{name} is for inference, and has no gradient"))


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    """Any of the ops, by its name, as a node of the backward graph."""

    generate_vmap_rule = True

    @staticmethod
    def forward(name: str, *arguments: Any) -> Any:
        return _below_autograd(name, arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.op, *arguments = inputs
        if _rules(ctx.op, arguments):
            ctx.save_for_backward(*arguments[:3])
            ctx.settings, ctx.forms = arguments[3:], None
        else:
            ctx.forms = [(each.shape, each.dtype) if isinstance(each, torch.Tensor) else None for each in arguments]

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        wanted = ctx.needs_input_grad[1:]
        if ctx.forms is None:
            gradients = Matmul(apply, *ctx.saved_tensors, *ctx.settings).gradients(gradient, wanted)
            return None, *gradients, *[None] * len(ctx.settings)
        # This op raises when it runs and not when it is traced, so a model that is only evaluated still compiles.
        return None, *(
            apply("no_gradient", gradient, *form, ctx.op) if needed else None
            for form, needed in zip(ctx.forms, wanted, strict=True)
        )


def apply(name: str, *arguments: Any) -> Any:
    """Call an op. `torch.func` can use an autograd function only from outside the dispatcher."""
    if not torch.compiler.is_compiling() and torch._C._are_functorch_transforms_active() and _needs_gradient(arguments):
        return _Recorded.apply(name, *arguments)
    return _op(name, *arguments)


def autograd_kernel(name: str) -> Callable[..., Any]:
    def kernel(*arguments: Any) -> Any:
        primals, tangents = _unpacked(arguments)
        if not _needs_gradient(primals):
            result = _below_autograd(name, primals)
        elif torch._C._are_functorch_transforms_active():
            raise PtxgenError(f"{name} has no gradient under this nesting of torch.func; use torch.autograd")
        else:
            result = _Recorded.apply(name, *primals)
        if not tangents:
            return result
        if (rules := _rules(name, primals)) is None:
            raise refusal(name)
        return forward_ad.make_dual(result, rules.tangent(result, tangents), level=0)

    return kernel


def autograd_kernel_into(name: str) -> Callable[..., None]:
    def kernel(*arguments: Any) -> None:
        if _needs_gradient(arguments):
            raise InputError("out cannot be given where a tensor requires a gradient; use torch.no_grad()")
        if _unpacked(arguments)[1]:
            raise InputError("out cannot be given where a tensor has a forward-mode tangent")
        _below_autograd(name, arguments)

    return kernel


def _needs_gradient(arguments: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(isinstance(each, torch.Tensor) and each.requires_grad for each in arguments)


def _rules(name: str, arguments: Sequence[Any]) -> Matmul | None:
    return rules if name == "matmul" and (rules := Matmul(_op, *arguments)).has_derivative() else None


def _unpacked(arguments: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
    """The primals and the tangents. The latter is empty if no argument has one."""
    if forward_ad._current_level < 0 and not torch._C._are_functorch_transforms_active():
        return arguments, ()
    pairs = [
        forward_ad.unpack_dual(each, level=0) if isinstance(each, torch.Tensor) else (each, None) for each in arguments
    ]
    primals, tangents = zip(*pairs, strict=True)
    return (primals, tangents) if any(each is not None for each in tangents) else (arguments, ())


def _op(name: str, *arguments: Any) -> Any:
    return getattr(torch.ops.ptxgen, name)(*arguments)


def _below_autograd(name: str, arguments: Sequence[Any]) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return _op(name, *arguments)
