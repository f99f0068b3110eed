"""A GPU as a device, through the CUDA driver alone."""

from ptxgen.cuda.device import CudaDevice
from ptxgen.cuda.timing import Timing, time_plan

__all__ = ["CudaDevice", "Timing", "time_plan"]
