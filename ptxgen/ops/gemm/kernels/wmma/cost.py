"""How long a config should take."""

from ptxgen.builder import warp, wmma
from ptxgen.kernels.cost import BARRIER, SHARED_LATENCY, SHARED_RATE
from ptxgen.opdef.gpus import Gpu
from ptxgen.opdef.traits import KernelTraits
from ptxgen.ops.gemm.kernels.parts.copy_pipeline import steps_ahead
from ptxgen.ops.gemm.kernels.parts.step_cost import Step, seconds
from ptxgen.ops.gemm.kernels.wmma.config import WmmaConfig
from ptxgen.ops.gemm.kernels.wmma.resources import needs, operand_tiles
from ptxgen.ops.gemm.op import Gemm, GemmShape
from ptxgen.ptx.targets import Target


def traits(op: Gemm, config: WmmaConfig) -> KernelTraits:
    (down, across), slices = (side // wmma.SIDE for side in config.warp_tile), config.tile[2] // wmma.SIDE
    copies = sum(tile.copies(config.threads) for tile in operand_tiles(op, config.tile))
    instructions = slices * 2 * (down * across + down + across) + 4 * copies + 12
    return KernelTraits(config.tile, config.threads, config.splits, config.band, 2 * config.stages + 1, instructions)


def estimate(op: Gemm, config: WmmaConfig, target: Target, shape: GemmShape, gpu: Gpu, registers: int | None) -> float:
    rows, columns, depth = config.tile
    moved = (config.threads // warp.SIZE * sum(config.warp_tile) + rows + columns) * depth * op.a_dtype.size
    ahead = steps_ahead(operand_tiles(op, config.tile), config.stages, target)
    step = Step(2 * rows * columns * depth / gpu.mma_rate, moved / SHARED_RATE, BARRIER + 2 * SHARED_LATENCY, ahead)
    resident = needs(op, config, target).resident_blocks(target, registers)
    return seconds(op, traits(op, config), step, resident, shape, gpu)
