"""The driver's calls, with their statuses checked."""

from contextlib import suppress
from typing import Any

from ptxgen.errors import DeviceError, KernelFault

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
        self.version = f"CUDA {version // 1000}.{version % 1000 // 10}"

    def call(self, name: str, *arguments: Any) -> Any:
        """What the call gives besides its status: nothing, one value, or a list."""
        try:
            status, *results = getattr(self.api, name)(*arguments)
        except RuntimeError as error:
            raise DeviceError(f"this driver, for {self.version}, lacks {name}; upgrade it to CUDA 13") from error
        if status.name in _FAULTS:
            raise KernelFault(f"a kernel crashed on the GPU: {status.name}", status.name)
        if status != self.api.CUresult.CUDA_SUCCESS:
            raise DeviceError(f"{name} failed: {status.name}")
        return results[0] if len(results) == 1 else results

    def release(self, name: str, handle: Any) -> None:
        """For cleaning up, where a second error would hide the first."""
        with suppress(DeviceError):
            self.call(name, handle)
