"""The ops' autograd kernels: a derivative is right, or asking for it raises.

`torch.library.register_autograd` cannot serve, because it drops forward-mode tangents without a word.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from ptxgen.api.torch_op import TORCH_OPS, Derivatives
from ptxgen.errors import InputError, PtxgenError


def refusal(name: str) -> PtxgenError:
    own = TORCH_OPS[name].refusal if name in TORCH_OPS else None
    return PtxgenError(own or f"{name} is for inference, and has no gradient")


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
            arguments = arguments[: TORCH_OPS[ctx.op].required]
            ctx.save_for_backward(*(each if isinstance(each, torch.Tensor) else None for each in arguments))
            ctx.settings, ctx.forms = [None if isinstance(each, torch.Tensor) else each for each in arguments], None
        else:
            ctx.forms = [(each.shape, each.dtype) if isinstance(each, torch.Tensor) else None for each in arguments]

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        wanted = ctx.needs_input_grad[1:]
        if ctx.forms is None:
            pairs = zip(ctx.saved_tensors, ctx.settings, strict=True)
            rules = TORCH_OPS[ctx.op].derivatives(apply, *(other if saved is None else saved for saved, other in pairs))
            assert rules
            gradients = rules.gradients(gradient, wanted)
            return None, *gradients, *[None] * (len(wanted) - len(gradients))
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


def _rules(name: str, arguments: Sequence[Any]) -> Derivatives | None:
    return op.derivatives(_op, *arguments[: op.required]) if (op := TORCH_OPS.get(name)) else None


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
