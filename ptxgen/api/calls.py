"""Products on arrays. docs/python.md has the rules for shapes, strides, devices and streams."""

import numbers
import sys
from typing import Any, Unpack

from ptxgen.api.arguments import flag, number
from ptxgen.api.dispatch import run
from ptxgen.api.how import How
from ptxgen.api.libraries.pytorch import is_watched
from ptxgen.api.ops.gemm import MATMUL
from ptxgen.api.ops.grouped_gemm import GROUPED_MATMUL
from ptxgen.api.ops.q4k_gemv import Q4K_MATVEC
from ptxgen.errors import InputError


def matmul(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    activation: str | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    scale_a: Any = None,
    scale_b: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    tf32: bool = False,
    **how: Unpack[How],
) -> Any:
    """`activation(alpha * scale_a * scale_b * a @ b + beta * out + bias)`, with f32 sums.

    a is [..., m, k] and b is [..., k, n], broadcast as in NumPy. `tf32` lets f32 operands use the tensor cores.
    """
    if alpha.__class__ is not float or beta.__class__ is not float or alpha != 1.0 or beta != 0.0:
        alpha, beta = number("alpha", alpha), number("beta", beta)
    if scale_a is not None and isinstance(scale_a, numbers.Real):
        alpha, scale_a = number("alpha * scale_a", alpha * number("scale_a", scale_a)), None
    if scale_b is not None and isinstance(scale_b, numbers.Real):
        alpha, scale_b = number("alpha * scale_b", alpha * number("scale_b", scale_b)), None
    if tf32 is not False:
        flag("tf32", tf32)
    arrays = a, b, bias, scale_a, scale_b, out
    if _needs_torch_op(arrays):
        from ptxgen.api import torch_ops

        return torch_ops.matmul(arrays, activation, alpha, beta, out_dtype, tf32, how)
    return run(MATMUL, arrays, (activation, alpha != 1.0, beta != 0.0, out_dtype, tf32), (alpha, beta), how)


def grouped_matmul(a: Any, b: Any, ids: Any, *, out: Any = None, out_dtype: Any = None, **how: Unpack[How]) -> Any:
    """`out[r] = a[r] @ b[ids[r]].T` for a of [m, k] and b of [experts, n, k]. Any other id gives zeros."""
    if ids is None:
        raise InputError("ids must be an array, not None")
    arrays = a, b, ids, out
    if _needs_torch_op(arrays):
        from ptxgen.api import torch_ops

        return torch_ops.call("grouped_matmul", arrays, (), out_dtype, how)
    return run(GROUPED_MATMUL, arrays, (out_dtype,), (), how)


def q4k_matvec(w: Any, x: Any, *, up: Any = None, out: Any = None, out_dtype: Any = None, **how: Unpack[How]) -> Any:
    """`x @ w.T` for x of [..., k], where w is uint8 [n, k // 256 * 144]: Q4_K blocks as a GGUF file stores them.

    With a second matrix `up`, it is `silu(x @ w.T) * (x @ up.T)`.
    """
    arrays = w, x, up, out
    if _needs_torch_op(arrays):
        from ptxgen.api import torch_ops

        return torch_ops.call("q4k_matvec", arrays, (), out_dtype, how)
    return run(Q4K_MATVEC, arrays, (out_dtype,), (), how)


def _needs_torch_op(arrays: tuple[Any, ...]) -> bool:
    """PyTorch's dispatcher costs more than all the rest of a call, so a plain call on plain tensors skips it."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(arrays[0], tensor := torch.Tensor):
        return False
    if torch.compiler.is_compiling():
        return True
    needed = (
        is_watched(torch)
        or torch._C._is_any_autocast_enabled()
        or torch.autograd.forward_ad._current_level >= 0
        or torch.overrides.has_torch_function(arrays)
    )
    for each in arrays:
        if each is None:
            continue
        if each.__class__ is not tensor:
            if not isinstance(each, tensor):
                return False
            needed |= type(each).__torch_dispatch__ is not tensor.__torch_dispatch__  # its memory may not be its own
        needed = needed or each.is_meta or each.is_neg() or (each.requires_grad and torch.is_grad_enabled())
    return bool(needed)
