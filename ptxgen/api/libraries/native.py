"""NumPy and CuPy, through their own attributes, which are several times quicker than a protocol."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, ExitStack
from types import SimpleNamespace
from typing import Any

import numpy as np

from ptxgen.api.libraries.base import HOST, SKEW, Allocator, Description, Library
from ptxgen.cuda.borrowed_context import Memory, borrowed_context
from ptxgen.dtypes import DType, u8
from ptxgen.plan.arrays import array_dtype


def dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.name if dtype.isnative else f"{dtype.name} with its bytes swapped"


class NumPy(Library):
    def survey(self, arrays: Sequence[Any], facts: list[Hashable]) -> list[int]:
        facts += [None if a is None else (a.shape, a.strides, a.dtype, a.flags.writeable) for a in arrays]
        return [0 if array is None else array.ctypes.data for array in arrays]

    def describe(self, facts: Any) -> Description:
        shape, strides, dtype, writable = facts
        return Description(shape, strides, dtype_name(dtype), HOST, 0, writable)

    def allocator(self, shape: tuple[int, ...], dtype: DType, device: int) -> Allocator:
        def allocate() -> tuple[Any, int]:
            array = np.empty(shape, array_dtype(dtype))
            return array, array.ctypes.data

        return allocate


class CuPy(Library):
    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy

    def survey(self, arrays: Sequence[Any], facts: list[Hashable]) -> list[int]:
        addresses = []
        for array in arrays:
            if array is None:
                addresses.append(0)
                facts.append(None)
            else:
                memory = array.data
                addresses.append(address := memory.ptr)
                facts.append((array.shape, array.strides, array.dtype, memory.device_id, address & SKEW))
        return addresses

    def describe(self, facts: Any) -> Description:
        shape, strides, dtype, device, skew = facts
        return Description(shape, strides, dtype_name(dtype), device, skew)

    def allocator(self, shape: tuple[int, ...], dtype: DType, device: int) -> Allocator:
        cupy, own = self._cupy, array_dtype(dtype)

        def allocate() -> tuple[Any, int]:
            with cupy.cuda.Device(device):
                array = cupy.empty(shape, own)
            return array, array.data.ptr

        return allocate

    def workspace(self, size: int, device: int) -> Allocator:
        pooled = self.allocator((size,), u8, device)

        def allocate() -> tuple[Any, int]:
            stream = self._cupy.cuda.get_current_stream(device)
            if not (stream.ptr and stream.is_capturing()):
                return pooled()
            # The pool knows nothing of graphs, and would give other arrays what every replay writes to.
            memory = Memory(borrowed_context(device), size, stream.ptr)
            return memory, memory.address

        return allocate

    def current_stream(self, device: int) -> Callable[[], int]:
        return lambda: self._cupy.cuda.get_current_stream(device).ptr

    def on_stream(self, stream: int, device: int) -> AbstractContextManager[object]:
        cuda = self._cupy.cuda
        with ExitStack() as stack:
            stack.enter_context(cuda.Device(device))
            if hasattr(cuda.Stream, "from_external"):  # CuPy 14, which deprecates the other way
                stack.enter_context(cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, stream))))
            else:
                stack.enter_context(cuda.ExternalStream(stream, device))
            return stack.pop_all()
