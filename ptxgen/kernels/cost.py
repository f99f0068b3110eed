"""What the families' cost models share. The constants are round figures from public microbenchmarks, not fitted."""

from ptxgen.opdef.gpus import Gpu

LAUNCH, OVERLAPPED_LAUNCH = 2.5e-6, 1.5e-6  # seconds
_STREAMING = 0.88  # of the data sheet's bandwidth
# In clocks, or in bytes for each SM and clock.
MEMORY_LATENCY, SHARED_LATENCY, BARRIER = 700, 33, 40
SHARED_RATE, L2_RATE, STORE_RATE = 128, 44, 32
SCHEDULERS = 4  # each with its own tensor core
_IMPERFECT_OVERLAP = 0.15  # the share of the other units' time that adds to the busiest's


def overlapped(*times: float) -> float:
    longest = max(times)
    return longest + _IMPERFECT_OVERLAP * (sum(times) - longest)


def streaming(size: float, gpu: Gpu) -> float:
    return size / (gpu.bandwidth * _STREAMING)
