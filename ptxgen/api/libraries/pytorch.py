"""PyTorch's tensors, through their own attributes, and what their memory alone does not say of them."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from typing import Any

from ptxgen.api.libraries.base import HOST, SKEW, Allocator, Description, Library
from ptxgen.api.views import row_major
from ptxgen.cuda.borrowed_context import LEGACY_STREAM
from ptxgen.dtypes import DType, u8
from ptxgen.errors import InputError


class PyTorch(Library):
    def __init__(self, torch: Any) -> None:
        self._torch, self._count_a_write = torch, torch.autograd.graph.increment_version

    def survey(self, arrays: Sequence[Any], facts: list[Hashable]) -> list[int]:
        addresses = []
        for tensor in arrays:
            if tensor is None:
                addresses.append(0)
                facts.append(None)
            else:
                try:
                    addresses.append(address := tensor.data_ptr())
                    shape, strides, dtype = tensor.shape, tensor.stride(), tensor.dtype
                    stored = tensor.untyped_storage().nbytes() if address else 0
                except RuntimeError as error:
                    raise InputError(
                        f"only dense tensors with memory of their own can be multiplied: {error}"
                    ) from None
                facts.append((shape, strides, dtype, tensor.device, address & SKEW))
                if (span := _span(shape, strides)) and (tensor.storage_offset() + span) * dtype.itemsize > stored:
                    raise InputError(
                        f"a tensor of shape {list(shape)} has no memory behind it; its storage holds {stored} bytes"
                    )
        return addresses

    def describe(self, facts: Any) -> Description:
        shape, strides, dtype, device, skew = facts
        in_bytes = tuple(stride * dtype.itemsize for stride in strides)
        return Description(tuple(shape), in_bytes, str(dtype).removeprefix("torch."), self._ordinal(device), skew)

    def allocator(self, shape: tuple[int, ...], dtype: DType, device: int) -> Allocator:
        own, place = getattr(self._torch, dtype.array_name), self._device(device)
        empty, strides = self._torch.empty_strided, row_major([max(size, 1) for size in shape])  # quicker than `empty`

        def allocate() -> tuple[Any, int]:
            tensor = empty(shape, strides, dtype=own, device=place)
            return tensor, tensor.data_ptr()

        return allocate

    def workspace(self, size: int, device: int) -> Allocator:
        return self.allocator((size,), u8, device)

    def will_write(self, out: Any) -> None:
        self._count_a_write(out)  # so that a backward pass that saved it raises, and gives no wrong gradient

    def current_stream(self, device: int) -> Callable[[], int]:
        # What the code that torch.compile writes uses. The public way builds an object on each call.
        if raw := getattr(self._torch._C, "_cuda_getCurrentRawStream", None):
            return partial(raw, device)
        return lambda: int(self._torch.cuda.current_stream(device).cuda_stream)

    def on_stream(self, stream: int, device: int) -> AbstractContextManager[object]:
        cuda = self._torch.cuda
        own = cuda.default_stream(device) if stream in (0, LEGACY_STREAM) else cuda.ExternalStream(stream, device)
        context: AbstractContextManager[object] = cuda.stream(own)
        return context

    def _ordinal(self, device: Any) -> int:
        if device.type not in ("cpu", "cuda"):
            raise InputError(f"tensors must be on a CUDA GPU or on the CPU, not on {device}")
        return HOST if device.type == "cpu" else int(device.index)

    def _device(self, ordinal: int) -> Any:
        return self._torch.device("cpu" if ordinal == HOST else f"cuda:{ordinal}")


def is_watched(torch: Any) -> bool:
    """Whether a tracer, a dispatch mode or a transform of `torch.func` has to see every op."""
    core = torch._C
    return bool(core._is_tracing() or core._len_torch_dispatch_stack() or core._are_functorch_transforms_active())


def lend(torch: Any, name: str, tensor: Any) -> Any:
    """For a call that has arrays of other libraries too, and of which PyTorch therefore sees nothing."""
    if is_watched(torch):
        reason = "is being traced or transformed"
    elif type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        reason = f"is a {type(tensor).__name__}"
    elif tensor.is_neg():
        reason = "is a negated view"
    elif tensor.requires_grad and torch.is_grad_enabled():
        reason = "requires a gradient"
    elif torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        reason = "has a forward-mode tangent"
    else:
        library = PyTorch(torch)
        library.survey([tensor], [])
        if name == "out":
            library.will_write(tensor)
        return tensor.detach()
    raise InputError(f"{name} {reason}, so every array of the call must be a PyTorch tensor")


@lru_cache(maxsize=4096)
def _span(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """The elements from a tensor's first to its last."""
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
