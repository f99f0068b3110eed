"""The `mma` GEMM, put together from its parts."""

from ptxgen.builder import Builder
from ptxgen.kernels.mma.config import MmaConfig
from ptxgen.kernels.mma.mainloop import MmaMainloop
from ptxgen.kernels.mma.resources import check, resources
from ptxgen.kernels.parts.epilogue import StagedEpilogue
from ptxgen.kernels.parts.repack import operand_tiles, repack_launches
from ptxgen.kernels.parts.scheduler import Raster, Scheduler, SplitK
from ptxgen.kernels.parts.split_k import partial_sums, reduce_splits
from ptxgen.ops import Gemm
from ptxgen.plan import Launch, Plan, Tensor
from ptxgen.ptx.targets import MAX_THREADS, Target


def mma_gemm(
    op: Gemm,
    config: MmaConfig,
    target: Target,
    scheduler: Scheduler,
    output: Tensor,
    fused: Gemm | None,
    name: str = "gemm_mma",
) -> Launch:
    # Left to itself, ptxas may spill to fit in one more block. No later GPU holds fewer than MAX_THREADS.
    resident = min(resources(op, config).resident_blocks(target, config.threads), MAX_THREADS // config.threads)
    b = Builder(name, target, config.threads, resident)
    lhs, rhs = operand_tiles(op, config.tile, config.repack)
    for operand in (lhs, rhs):  # first among the parameters
        b.tensor(operand.tensor)
    epilogue = StagedEpilogue(b, output, fused)

    with scheduler.tiles(b) as tile:
        sums = MmaMainloop(b, lhs, rhs, config, tile).multiply()
        epilogue.store(sums, tile)
    return b.launch(scheduler.grid)


def plan(op: Gemm, config: MmaConfig, target: Target) -> Plan:
    check(op, config, target)
    launches = repack_launches(op, target) if config.repack else []
    if config.splits == 1:
        launches.append(mma_gemm(op, config, target, Raster(op, config.tile, config.band), op.c, fused=op))
    else:  # bias and activation need the finished sum
        scheduler = SplitK(op, config.tile, config.band, config.splits)
        launches.append(mma_gemm(op, config, target, scheduler, partial_sums(config.splits), fused=None))
        launches.append(reduce_splits(op, config.splits, target))
    return Plan(*launches, requirements=op.requirements)
