"""The cost model of a kernel with a block to each tile, from what one k step takes."""

from typing import NamedTuple

from ptxgen.builder import warp
from ptxgen.kernels.family import Outline
from ptxgen.kernels.gpus import Gpu
from ptxgen.kernels.parts import cost
from ptxgen.ops import Gemm, GemmShape
from ptxgen.plan import ceil_div


class Step(NamedTuple):
    """In clocks, for one block."""

    arithmetic: float
    loads: float  # of shared memory and L1
    stalls: float  # what only another block can fill
    ahead: int = 0  # steps that a load from global memory has to arrive in


def seconds(op: Gemm, outline: Outline, step: Step, resident: int, shape: GemmShape, gpu: Gpu) -> float:
    (rows, columns, depth), warps = outline.tile, ceil_div(outline.threads, warp.SIZE)
    blocks = shape.tiles(rows, columns) * outline.splits
    if not blocks:
        return cost.LAUNCH
    height, width = min(rows, shape.m), min(columns, shape.n)
    l2 = (height + width) * depth * op.a_dtype.size / cost.L2_RATE
    issue = warps * outline.instructions / cost.SCHEDULERS
    busy = cost.overlapped(max(step.arithmetic, issue), step.loads, l2)
    # By itself, a block of few warps leaves schedulers idle.
    alone = busy * ceil_div(warps, cost.SCHEDULERS) * cost.SCHEDULERS / warps + step.stalls
    alone = max(alone, cost.MEMORY_LATENCY / step.ahead) if step.ahead else alone + cost.MEMORY_LATENCY

    steps = ceil_div(shape.k, depth * outline.splits)
    stored = height * width * (4 if outline.splits > 1 else op.out_dtype.size)
    ends = stored / cost.STORE_RATE + (8 * rows * columns / warp.SIZE + 100 * warps) / cost.SCHEDULERS
    busy, alone = steps * busy + ends, steps * alone + ends + 2 * cost.MEMORY_LATENCY

    resident = max(1, resident)
    rounds, rest = divmod(ceil_div(blocks, gpu.sms), resident)
    clocks = sum(
        times * cost.overlapped(count * busy, alone) for times, count in ((rounds, resident), (rest > 0, rest))
    )
    memory = cost.streaming(cost.memory_traffic(op, shape, gpu, outline.tile, outline.band, gpu.sms * resident), gpu)
    helpers = cost.helpers(op, shape, gpu, outline.splits, False, cost.LAUNCH)
    return cost.LAUNCH + cost.overlapped(clocks / gpu.clock, memory) + helpers
