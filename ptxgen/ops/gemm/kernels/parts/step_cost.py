"""The cost model of a kernel with a block to each tile."""

from typing import NamedTuple

from ptxgen.builder import warp
from ptxgen.kernels import cost
from ptxgen.opdef.gpus import Gpu
from ptxgen.opdef.traits import KernelTraits
from ptxgen.ops.gemm.kernels.parts.traffic import epilogue_bytes, helpers, memory_traffic
from ptxgen.ops.gemm.op import Gemm, GemmShape
from ptxgen.plan import ceil_div


class Step(NamedTuple):
    """In clocks, for one block."""

    arithmetic: float
    loads: float  # of shared memory and L1
    stalls: float  # what only another block can fill
    ahead: int = 0  # steps that a load from global memory has to arrive in


def seconds(op: Gemm, traits: KernelTraits, step: Step, resident: int, shape: GemmShape, gpu: Gpu) -> float:
    """From what one k step takes."""
    (rows, columns, depth), warps = traits.tile, ceil_div(traits.threads, warp.SIZE)
    height, width = min(rows, shape.m), min(columns, shape.n)
    l2 = (height + width) * depth * op.a_dtype.size / cost.L2_RATE
    issue = warps * traits.instructions / cost.SCHEDULERS
    busy = cost.overlapped(max(step.arithmetic, issue), step.loads, l2)
    # By itself, a block of few warps leaves schedulers idle.
    alone = busy * ceil_div(warps, cost.SCHEDULERS) * cost.SCHEDULERS / warps + step.stalls
    alone = max(alone, cost.MEMORY_LATENCY / step.ahead) if step.ahead else alone + cost.MEMORY_LATENCY

    steps = ceil_div(shape.k, depth * traits.splits)
    stored = height * width * (4 if traits.splits > 1 else epilogue_bytes(op, op.out_dtype.size))
    ends = stored / cost.STORE_RATE + (8 * rows * columns / warp.SIZE + 100 * warps) / cost.SCHEDULERS
    busy, alone = steps * busy + ends, steps * alone + ends + 2 * cost.MEMORY_LATENCY
    return in_waves(op, traits, busy, alone, max(1, resident), shape, gpu)


def in_waves(
    op: Gemm,
    traits: KernelTraits,
    busy: float,
    alone: float,
    resident: int,
    shape: GemmShape,
    gpu: Gpu,
    repack: bool = False,
) -> float:
    """From the clocks for which one block keeps its SM `busy`, and those that it takes `alone` there."""
    blocks = shape.tiles(*traits.tile[:2]) * traits.splits
    if not blocks:
        return cost.LAUNCH
    # Blocks that share an SM fill each other's waits.
    rounds, rest = divmod(ceil_div(blocks, gpu.sms), resident)
    clocks = rounds * cost.overlapped(resident * busy, alone) + (cost.overlapped(rest * busy, alone) if rest else 0)
    memory = cost.streaming(memory_traffic(op, shape, gpu, traits.tile, traits.band, gpu.sms * resident), gpu)
    other_launches = helpers(op, shape, gpu, traits.splits, repack, cost.LAUNCH)
    return cost.LAUNCH + cost.overlapped(clocks / gpu.clock, memory) + other_launches
