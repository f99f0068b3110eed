"""The driver's calls, with their statuses checked."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from ptxgen.errors import DeviceError, KernelFault, OutOfMemory

# After one of these the context is unusable, and every later call repeats the status.
_FAULTS = {
    "CUDA_ERROR_ILLEGAL_ADDRESS",
    "CUDA_ERROR_MISALIGNED_ADDRESS",
    "CUDA_ERROR_ILLEGAL_INSTRUCTION",
    "CUDA_ERROR_INVALID_ADDRESS_SPACE",
    "CUDA_ERROR_INVALID_PC",
    "CUDA_ERROR_HARDWARE_STACK_ERROR",
    "CUDA_ERROR_LAUNCH_FAILED",
    "CUDA_ERROR_LAUNCH_TIMEOUT",
    "CUDA_ERROR_ASSERT",
}
OLDEST_CUDA = 12
_API_VERSION = 1000 * OLDEST_CUDA  # whose signatures `entry_point` asks for
_UPGRADE = f"ptxgen needs one for CUDA {OLDEST_CUDA} or later"


class Driver:
    """`api` is `cuda.bindings.driver`, for its enums and types."""

    def __init__(self) -> None:
        try:
            from cuda.bindings import driver
        except ImportError as error:
            raise DeviceError(f"cuda-bindings cannot be imported: {error}") from error
        self.api: Any = driver
        try:
            (status,) = driver.cuInit(0)
        except RuntimeError as error:  # how the bindings say that they found no library
            raise DeviceError("no NVIDIA driver was found") from error
        if status != driver.CUresult.CUDA_SUCCESS:
            raise DeviceError(f"cuInit failed: {status.name}")
        version = driver.cuDriverGetVersion()[1]
        self.cuda: tuple[int, int] = version // 1000, version % 1000 // 10
        self.version = "CUDA {}.{}".format(*self.cuda)
        self.starts_early = self.cuda >= (12, 3)  # an older driver cannot capture a dependent launch in a graph

    def call(self, name: str, *arguments: Any) -> Any:
        """What the call gives besides its status: nothing, one value, or a list."""
        try:
            status, *results = getattr(self.api, name)(*arguments)
        except RuntimeError as error:
            raise DeviceError(f"this driver, for {self.version}, lacks {name}; {_UPGRADE}") from error
        self.check(name, status)
        return results[0] if len(results) == 1 else results

    def elapsed_ms(self, start: Any, end: Any) -> float:
        """Not through the bindings, which from 13.0 on ask for a form of the call that came with CUDA 12.8."""
        elapsed, name = ctypes.c_float(), "cuEventElapsedTime"
        self.check(name, entry_point(name, *[ctypes.c_void_p] * 3)(ctypes.addressof(elapsed), int(start), int(end)))
        return elapsed.value

    def check(self, name: str, status: int) -> None:
        if status:
            cause = next((each.name for each in self.api.CUresult if each == status), f"status {status}")
            if cause in _FAULTS:
                raise KernelFault(f"a kernel crashed on the GPU: {cause}", cause)
            raise (OutOfMemory if cause == "CUDA_ERROR_OUT_OF_MEMORY" else DeviceError)(f"{name} failed: {cause}")

    @contextmanager
    def context_kept(self) -> Iterator[None]:
        """The thread's context is also the current device of PyTorch and of every other library in the process."""
        theirs = self.call("cuCtxGetCurrent")
        try:
            yield
        finally:
            self.release("cuCtxSetCurrent", theirs)

    def release(self, name: str, handle: Any) -> None:
        """For cleaning up, where a second error would hide the first."""
        with suppress(DeviceError):
            self.call(name, handle)


@cache
def entry_point(name: str, *arguments: Any) -> Any:
    """One of the driver's functions through ctypes, which gives its status. With no types, pass it ctypes values."""
    library, address = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"), ctypes.c_void_p()
    if look_up := getattr(library, "cuGetProcAddress_v2", None):
        look_up(name.encode(), ctypes.byref(address), _API_VERSION, ctypes.c_uint64(0), None)
    if not address.value:
        raise DeviceError(f"this driver lacks {name}; {_UPGRADE}")
    return ctypes.CFUNCTYPE(ctypes.c_int, *arguments)(address.value)
