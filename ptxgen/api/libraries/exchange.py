"""Arrays of any other library, through the CUDA array interface or DLPack."""

import sys
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from ptxgen.api.libraries import dlpack
from ptxgen.api.libraries.base import HOST, SKEW, Allocator, Description, Library
from ptxgen.api.libraries.device_array import DeviceArray
from ptxgen.api.libraries.native import NumPy, dtype_name
from ptxgen.api.libraries.pytorch import lend
from ptxgen.api.views import row_major
from ptxgen.cuda.borrowed_context import LEGACY_STREAM, BorrowedContext, Memory, borrowed_context, ordinal_of
from ptxgen.dtypes import DType
from ptxgen.errors import InputError

Borrowed: TypeAlias = tuple[int, Description, object]  # an address, what is there, and what keeps it there


class _Streams(threading.local):
    current = LEGACY_STREAM


class Exchange(Library):
    def __init__(self) -> None:
        self._streams = _Streams()

    def run(
        self, names: Sequence[str], arrays: Sequence[Any], stream: int | None, work: Callable[[list[Any]], Any]
    ) -> Any:
        """Give `work` the arrays, borrowed, with their own streams ordered before and after what it queues."""
        borrowed: list[Borrowed | None] = [None] * len(arrays)
        theirs: list[int] = []
        by_dlpack, unseen, torch = [], False, sys.modules.get("torch")
        for slot, array in enumerate(arrays):
            if array is None:
                continue
            if torch and isinstance(array, torch.Tensor):
                array = lend(torch, names[slot], array)
            if interface := _interface(array):
                borrowed[slot], own = _from_interface(names[slot], array, interface), interface.get("stream")
            else:
                own = None
                by_dlpack.append((slot, array))
            if not own:
                unseen = stream is None
            elif own not in theirs:
                theirs.append(own)
        ours = self._streams.current = (theirs[0] if stream is None and theirs else stream) or LEGACY_STREAM
        for slot, array in by_dlpack:
            borrowed[slot] = _borrow(names[slot], array, ours)
        others, out = [each for each in theirs if each != ours], arrays[-1]
        if others or unseen or out is None:
            devices = {device for loan in borrowed if loan and (device := loan[1].device) is not None} or {0}
            if len(devices) == 1 and HOST not in devices:
                result = _ordered(
                    borrowed_context(devices.pop()), ours, others, unseen, out is None, partial(work, borrowed)
                )
                return _like(arrays[0], result) if out is None else out
        result = work(borrowed)
        return result if out is None else out

    def survey(self, arrays: Sequence[Any], facts: list[Hashable]) -> list[int]:
        facts += [each and each[1] for each in arrays]
        return [each[0] if each else 0 for each in arrays]

    def describe(self, facts: Any) -> Description:
        assert isinstance(facts, Description)
        return facts

    def allocator(self, shape: tuple[int, ...], dtype: DType, device: int) -> Allocator:
        def allocate() -> tuple[Any, int]:
            array = DeviceArray(shape, dtype, device)
            return array, array.address

        return NumPy().allocator(shape, dtype, device) if device == HOST else allocate

    def workspace(self, size: int, device: int) -> Allocator:
        def allocate() -> tuple[Any, int]:
            memory = Memory(borrowed_context(device), size, self._streams.current)
            return memory, memory.address

        return allocate

    def current_stream(self, device: int) -> Callable[[], int]:
        return lambda: self._streams.current


def _ordered(
    gpu: BorrowedContext, ours: int, others: list[int], unseen: bool, is_new: bool, work: Callable[[], Any]
) -> Any:
    """With `unseen`, some array's library could free or read it on a stream that we know nothing of."""
    if gpu.is_capturing(ours):  # a graph cannot wait for work outside it
        if is_new:
            raise InputError("while a graph is being captured, arrays of this library need out to be given")
        return work()
    for other in others:
        gpu.order(other, ours)
    result = work()
    for other in [*others, result.stream] if is_new else others:
        gpu.order(ours, other)
    if unseen:
        gpu.wait(ours)
    return result


def _interface(array: Any) -> dict[str, Any] | None:
    """None where DLPack is better. The interface has no bf16 or FP8, and as PyTorch and JAX give it, no stream."""
    try:
        found: dict[str, Any] = array.__cuda_array_interface__
    except Exception:  # each library refuses with an error of its own
        return None
    return None if ("stream" not in found or "V" in found["typestr"]) and hasattr(array, "__dlpack__") else found


def _from_interface(name: str, array: Any, interface: dict[str, Any]) -> Borrowed:
    if interface.get("mask") is not None:
        raise InputError(f"{name} has a mask, which a product cannot honour")
    (address, read_only), shape, strides = interface["data"], tuple(interface["shape"]), interface.get("strides")
    dtype, address = interface["typestr"], address or 0
    if "V" in dtype and isinstance(getattr(array, "dtype", None), np.dtype):
        dtype = array.dtype
    device = None if 0 in shape else ordinal_of(address)
    if device is None and 0 not in shape:
        raise InputError(f"{name} has the CUDA array interface, but its address is on no GPU")
    return address, _described(shape, strides and tuple(strides), dtype, device, address & SKEW, read_only), array


@lru_cache(maxsize=1024)
def _described(
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None,
    typestr: Any,
    device: int | None,
    skew: int,
    read_only: bool,
) -> Description:
    dtype = np.dtype(typestr)
    strides = strides or tuple(step * dtype.itemsize for step in row_major(shape))
    return Description(shape, strides, dtype_name(dtype), device, skew, not read_only)


def _borrow(name: str, array: Any, stream: int) -> Borrowed:
    if isinstance(array, np.ndarray):  # its own DLPack has no bf16
        facts: list[Hashable] = []
        return NumPy().survey([array], facts)[0], NumPy().describe(facts[0]), array
    if not hasattr(array, "__dlpack__"):
        kinds = "an array of NumPy, PyTorch or CuPy, or one with DLPack or the CUDA array interface"
        raise InputError(f"{name} must be {kinds}, not {type(array).__name__}")
    jax = sys.modules.get("jax")  # its capsules do not say that they are read-only
    if jax and isinstance(array, jax.Array) and name == "out":
        raise InputError("out is read-only, as every array of JAX is")
    capsule = dlpack.capsule_of(name, array, stream)
    return *dlpack.read(capsule), capsule


def _like(given: Any, result: Any) -> Any:
    """In the caller's library, if that follows the array API standard."""
    return given.__array_namespace__().from_dlpack(result) if hasattr(given, "__array_namespace__") else result
