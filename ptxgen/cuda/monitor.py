"""What NVIDIA's management library says of a GPU. It is optional: without it, what only it knows is None."""

from contextlib import suppress
from typing import Any

from ptxgen.cuda.device import CudaDevice
from ptxgen.errors import DeviceError


class Monitor:
    def __init__(self, gpu: CudaDevice) -> None:
        self.driver_release: str | None = None  # such as 580.65.06
        self._driver_version = gpu.driver_version
        self._nvml: Any = None
        try:
            import pynvml
        except ImportError:
            return
        with suppress(pynvml.NVMLError, DeviceError):
            pynvml.nvmlInit()
            self.driver_release = str(pynvml.nvmlSystemGetDriverVersion())
            # By its place on the bus, since CUDA may number the GPUs differently.
            self._handle, self._nvml = pynvml.nvmlDeviceGetHandleByPciBusId(gpu.bus_id), pynvml

    @property
    def driver(self) -> str:
        """As records name it: its CUDA version, and its release if that is known."""
        return ", ".join(filter(None, [self._driver_version, self.driver_release]))

    def clock_mhz(self) -> int | None:
        if self._nvml is not None:
            with suppress(self._nvml.NVMLError):
                return int(self._nvml.nvmlDeviceGetClockInfo(self._handle, self._nvml.NVML_CLOCK_SM))
        return None
