"""A cost model: each k step takes as long as the busiest of an SM's units needs, plus the waits that nothing hides.

The constants are round figures from public microbenchmarks. They have not been fitted to timings of these kernels.
"""

import math

from ptxgen.builder import warp
from ptxgen.kernels.family import Outline
from ptxgen.kernels.gpus import Gpu
from ptxgen.kernels.mma.config import MmaConfig
from ptxgen.kernels.mma.resources import Resources, resources
from ptxgen.ops import Gemm, GemmShape
from ptxgen.plan import ceil_div
from ptxgen.plan.tensor import WIDEST_ACCESS
from ptxgen.ptx.targets import Target

_LAUNCH = 2.5e-6  # seconds
_STREAMING = 0.88  # of the data sheet's bandwidth
# In clocks, or in bytes for each SM and clock.
_MEMORY_LATENCY, _SHARED_LATENCY, _BARRIER = 700, 33, 40
_SHARED_RATE, _L2_RATE, _STORE_RATE = 128, 44, 32
_SCHEDULERS = 4  # each with its own tensor core
_IMPERFECT_OVERLAP = 0.15  # the share of the other units' time that adds to the busiest's


def outline(op: Gemm, config: MmaConfig) -> Outline:
    instructions = _instructions(op, config, resources(op, config))
    # The prologue, then two turns of the main loop (the first starts on empty fragments), then the tail.
    cycle = 3 * config.stages + 1
    return Outline(config.tile, config.threads, config.splits, config.band, cycle, instructions)


def estimate(op: Gemm, config: MmaConfig, target: Target, shape: GemmShape, gpu: Gpu, registers: int | None) -> float:
    needs = resources(op, config)
    blocks = ceil_div(shape.m, config.tile[0]) * ceil_div(shape.n, config.tile[1]) * shape.batch * config.splits
    if not blocks:
        return _LAUNCH
    resident = needs.resident_blocks(target, config.threads, registers)
    rounds, rest = divmod(ceil_div(blocks, gpu.sms), resident)
    busy, alone = _block_clocks(op, config, needs, shape, gpu)
    # Blocks that share an SM fill each other's waits.
    clocks = rounds * _overlapped(resident * busy, alone) + (_overlapped(rest * busy, alone) if rest else 0)
    streaming = _memory_traffic(op, config, shape, gpu, resident) / (gpu.bandwidth * _STREAMING)
    return _LAUNCH + _overlapped(clocks / gpu.clock, streaming) + _helpers(op, config, shape, gpu)


def _overlapped(*times: float) -> float:
    return max(times) + _IMPERFECT_OVERLAP * (sum(times) - max(times))


def _instructions(op: Gemm, config: MmaConfig, needs: Resources) -> int:
    loads = sum(config.warp_tile) // 16 * (config.tile[2] // warp.mma_k(op.a_dtype))
    by_word = op.a_dtype.size == 4 and op.layout != "nt"
    return (
        config.mmas_per_step(op.a_dtype) + loads * (3 if by_word else 1) + 2 * needs.copies + 3 * needs.slow_copies + 12
    )


def _block_clocks(op: Gemm, config: MmaConfig, needs: Resources, shape: GemmShape, gpu: Gpu) -> tuple[float, float]:
    """For one block: the clocks for which it keeps the SM busy, and how long it takes with the SM to itself."""
    (rows, columns, depth), size, warps = config.tile, op.a_dtype.size, config.threads // warp.SIZE
    tensor = rows * columns * depth * size / gpu.mma_rate * ceil_div(warps, _SCHEDULERS) * _SCHEDULERS / warps
    # A narrow copy holds the load path as long as one of 4 bytes a lane would, and one through registers twice.
    filling = max((rows + columns) * depth * size / _SHARED_RATE, warps * (2 * needs.copies + 2 * needs.slow_copies))
    shared = warps * sum(config.warp_tile) * depth * size / _SHARED_RATE + filling
    l2 = (min(rows, shape.m) + min(columns, shape.n)) * depth * size / _L2_RATE
    step = _overlapped(tensor, shared, l2, warps * _instructions(op, config, needs) / _SCHEDULERS)

    slices = depth // warp.mma_k(op.a_dtype)
    waits: float = _BARRIER + (0 if config.prefetch else slices * _SHARED_LATENCY)
    if needs.slow_copies:
        waits += _MEMORY_LATENCY * (1 if config.stages == 1 else slices / 2)
    step_alone = max(step + waits, (_MEMORY_LATENCY + step / 2) / max(1, config.stages - 1))

    steps = ceil_div(shape.k, depth * config.splits) + config.prefetch / slices
    stored = (
        min(rows, shape.m)
        * min(columns, shape.n)
        * (4 if config.splits > 1 else max(op.out_dtype.size, 16 // op.alignment.c))
    )
    arithmetic = rows * columns * (3 if op.epilogue.activation in ("none", "relu") else 16) / (_SCHEDULERS * warp.SIZE)
    ends = stored / _STORE_RATE + arithmetic + 200 * warps / _SCHEDULERS
    return steps * step + ends, steps * step_alone + ends + 2 * _MEMORY_LATENCY


def _memory_traffic(op: Gemm, config: MmaConfig, shape: GemmShape, gpu: Gpu, resident: int) -> float:
    """Operands that do not stay in L2 are read again by each wave of blocks."""
    (rows, columns, _), size = config.tile, op.a_dtype.size
    down, across = ceil_div(shape.m, rows), ceil_div(shape.n, columns)
    wave = gpu.sms * resident
    height = min(down, max(config.band, math.ceil(wave / across)))
    a, b = shape.m * shape.k * size, shape.n * shape.k * size
    a_reads = 1.0 if height * rows * shape.k * size < gpu.l2_size / 2 else max(1.0, across * height / wave)
    b_reads = 1.0 if b < gpu.l2_size / 2 else down / height
    return op.bytes_moved(shape) + shape.batch * (a * (a_reads - 1) + b * (b_reads - 1))


def _helpers(op: Gemm, config: MmaConfig, shape: GemmShape, gpu: Gpu) -> float:
    """The launches before and after the GEMM: each writes something and reads it back."""
    moved = [8 * config.splits * shape.batch * shape.m * shape.n] if config.splits > 1 else []
    for alignment, extent in ((op.alignment.a, shape.m), (op.alignment.b, shape.n)):
        if config.repack and alignment < WIDEST_ACCESS:
            moved.append(2 * shape.batch * extent * shape.k * op.a_dtype.size)
    return sum(_LAUNCH + size / (gpu.bandwidth * _STREAMING) for size in moved)
