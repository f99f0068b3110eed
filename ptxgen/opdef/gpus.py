"""The GPUs that estimates are made for: one typical of each target, from its data sheet."""

from dataclasses import dataclass
from functools import cache

from ptxgen.ptx.targets import Target


@dataclass(frozen=True)
class Gpu:
    name: str
    sms: int
    clock: float  # Hz
    mma_rate: int  # FLOP of 16-bit `mma.sync` with f32 sums, for each SM and clock
    bandwidth: float  # bytes a second
    l2_size: int
    wgmma_rate: int = 4096
    fma_rate: int = 256  # FLOP in f32


_BY_CAPABILITY = {
    (7, 5): Gpu("T4", 40, 1.59e9, 1024, 320e9, 4 << 20, fma_rate=128),
    (8, 0): Gpu("A100 80GB", 108, 1.41e9, 2048, 2039e9, 40 << 20, fma_rate=128),
    (8, 6): Gpu("RTX 3090", 82, 1.695e9, 512, 936e9, 6 << 20),
    (8, 7): Gpu("Jetson AGX Orin", 16, 1.3e9, 2048, 205e9, 4 << 20),
    (8, 9): Gpu("RTX 4090", 128, 2.52e9, 512, 1008e9, 72 << 20),
    (9, 0): Gpu("H100 SXM", 132, 1.83e9, 2680, 3350e9, 50 << 20),  # mma.sync reaches two thirds of wgmma's rate
    (12, 0): Gpu("RTX 5090", 170, 2.41e9, 512, 1792e9, 96 << 20),
}


@cache
def typical_gpu(target: Target) -> Gpu:
    """A target with no row of its own gets the nearest older one."""
    return _BY_CAPABILITY[max(known for known in _BY_CAPABILITY if known <= target.capability)]
