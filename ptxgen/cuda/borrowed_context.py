"""A GPU as used from inside another program, which owns the memory, the streams and the current context."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ptxgen.cuda.device import CudaDevice
from ptxgen.cuda.driver import Driver, entry_point
from ptxgen.cuda.modules import Assembled, Module
from ptxgen.errors import OutOfMemory

LEGACY_STREAM = 1  # the default stream, by the number that the driver, DLPack and the array interface agree on
_NON_BLOCKING, _EVENT_WITHOUT_TIMING, _DEVICE_ORDINAL = 1, 2, 9


class BorrowedContext:
    """Every method leaves the thread's context as it found it. Streams and addresses are plain numbers."""

    def __init__(self, ordinal: int) -> None:
        self.driver = _driver()
        with _captures_ignored(self.driver), self.driver.context_kept():
            self.device = CudaDevice(ordinal)
        self._modules: dict[str, Module] = {}

    @contextmanager
    def current(self) -> Iterator[None]:
        self.driver.call("cuCtxPushCurrent", self.device.context)
        try:
            yield
        finally:
            self.driver.call("cuCtxPopCurrent")

    @contextmanager
    def beside_captures(self) -> Iterator[None]:
        """For calls that queue no work, but that a graph being captured on any thread would otherwise fail for."""
        with _captures_ignored(self.driver), self.current():
            yield

    def has(self, ptx: str) -> bool:
        return ptx in self._modules

    def module(self, ptx: str, assembled: Assembled | None = None) -> Module:
        if ptx not in self._modules:
            with self.beside_captures():
                self._modules[ptx] = self.device.modules.kept(ptx, assembled)
        return self._modules[ptx]

    def call(self, name: str, *arguments: Any) -> Any:
        with self.current():
            return self.driver.call(name, *arguments)

    def is_capturing(self, stream: int) -> bool:
        return bool(self.call("cuStreamIsCapturing", stream))

    def wait(self, stream: int) -> None:
        """For a stream that is not itself being captured."""
        with self.beside_captures():
            self.driver.call("cuStreamSynchronize", stream)

    def order(self, first: int, then: int) -> None:
        """Make what `then` is given from now on wait for all that `first` has been given."""
        with self.current():
            event = self.driver.call("cuEventCreate", _EVENT_WITHOUT_TIMING)
            try:
                self.driver.call("cuEventRecord", event, first)
                self.driver.call("cuStreamWaitEvent", then, event, 0)
            finally:
                self.driver.release("cuEventDestroy", event)


class Memory:
    """Bytes that go back with the last reference: in the order of `stream`, or with none, once the GPU is idle."""

    def __init__(self, gpu: BorrowedContext, size: int, stream: int | None = None) -> None:
        self._gpu, self._stream, self.address = gpu, stream, 0
        try:
            if size and stream is not None:
                self.address = int(gpu.call("cuMemAllocAsync", size, stream))
            elif size:
                with gpu.beside_captures():
                    self.address = int(gpu.driver.call("cuMemAlloc", size))
        except OutOfMemory as error:
            raise OutOfMemory(f"{gpu.device.name} has no room for {size:,} bytes: {error}") from None

    def __del__(self) -> None:
        try:
            if self.address and self._stream is not None:
                self._gpu.call("cuMemFreeAsync", self.address, self._stream)
            elif self.address:
                with self._gpu.beside_captures():
                    self._gpu.driver.call("cuMemFree", self.address)
        except Exception:  # the context is lost, or the interpreter is ending; either frees it
            return


class Stream:
    """One that ends with the last reference. What it has been given still runs."""

    def __init__(self, gpu: BorrowedContext) -> None:
        self._gpu = gpu
        with gpu.beside_captures():
            self.handle = int(gpu.driver.call("cuStreamCreate", _NON_BLOCKING))

    def __del__(self) -> None:
        try:
            with self._gpu.beside_captures():
                self._gpu.driver.call("cuStreamDestroy", self.handle)
        except Exception:  # as for `Memory`
            return


@cache
def borrowed_context(ordinal: int) -> BorrowedContext:
    return BorrowedContext(ordinal)


def ordinal_of(address: int) -> int | None:
    """The GPU that holds `address`, if one does."""
    ordinal = _Ordinal()
    return None if _pointer_attribute()(ordinal, _DEVICE_ORDINAL, ctypes.c_uint64(address)) else int(ordinal[0])


@cache
def _pointer_attribute() -> Any:
    _driver()
    return entry_point("cuPointerGetAttribute")


@contextmanager
def _captures_ignored(driver: Driver) -> Iterator[None]:
    relaxed = driver.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    mode = driver.call("cuThreadExchangeStreamCaptureMode", relaxed)
    try:
        yield
    finally:
        driver.call("cuThreadExchangeStreamCaptureMode", mode)


_Ordinal = ctypes.c_int * 1
_driver = cache(Driver)
