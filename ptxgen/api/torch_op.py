"""How an op appears to PyTorch, and when a call has to go that way. This module does not import PyTorch."""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

from ptxgen.api.libraries.pytorch import is_watched
from ptxgen.api.options import CallOptions


class Derivatives(Protocol):
    def gradients(self, gradient: Any, wanted: Sequence[bool]) -> Sequence[Any]:
        """Of the op's first arguments, from that of the result."""

    def tangent(self, result: Any, tangents: Sequence[Any]) -> Any:
        """Of the result, from those of the arguments, any of which may be None."""


@dataclass(frozen=True)
class TorchOp:
    """`torch.ops.ptxgen.NAME`, whose schema is `tensors`, `options`, `ScalarType? out_dtype`, `str how`, `optional`.

    Its twin `NAME_into` takes `out` after the tensors. So does `work`, with None for a new result.
    """

    name: str
    tensors: str
    options: str
    work: Callable[..., Any]
    like: Callable[..., Any]  # an empty result, for tracing
    # Given the function that calls an op by its name, and the required arguments. None where there is no derivative.
    derivatives: Callable[..., Derivatives | None] = lambda *_: None
    refusal: str | None = None  # why there is none
    autocast: int = 0  # how many of the first tensors follow `torch.autocast`
    optional: tuple[str, ...] = ()  # None by default. New arguments go here, so that saved programs still load

    @property
    def required(self) -> int:
        """How many arguments come before the optional ones."""
        return self.tensors.count(",") + self.options.count(",") + 3


TORCH_OPS: dict[str, TorchOp] = {}  # those that are registered


def parsed_options(call_options: str) -> CallOptions:
    """From the text in which they pass through a schema."""
    return _parsed(call_options).copy()


@lru_cache(maxsize=256)
def _parsed(call_options: str) -> CallOptions:
    parsed: CallOptions = json.loads(call_options or "{}")
    return parsed


def needs_torch_op(arrays: tuple[Any, ...]) -> bool:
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
