"""The `mma` GEMM, put together from its parts."""

from functools import partial

from ptxgen.builder import Builder
from ptxgen.ops.gemm.kernels.mma.config import MmaConfig
from ptxgen.ops.gemm.kernels.mma.mainloop import MmaMainloop
from ptxgen.ops.gemm.kernels.mma.resources import check, resources
from ptxgen.ops.gemm.kernels.parts.epilogue import StagedEpilogue
from ptxgen.ops.gemm.kernels.parts.output_rows import in_output
from ptxgen.ops.gemm.kernels.parts.repack import operand_tiles, repack_launches
from ptxgen.ops.gemm.kernels.parts.scheduler import Scheduler
from ptxgen.ops.gemm.kernels.parts.split_k import split_or_whole
from ptxgen.ops.gemm.op import Gemm
from ptxgen.plan import Launch, Plan, Tensor
from ptxgen.ptx.targets import Target


def mma_gemm(
    op: Gemm,
    config: MmaConfig,
    target: Target,
    scheduler: Scheduler,
    output: Tensor,
    fused: Gemm | None,
    name: str = "gemm_mma",
) -> Launch:
    b = Builder(name, target, config.threads, resources(op, config).needs.promised_blocks(target))
    operands = operand_tiles(op, config.tile, config.repack)
    for operand in operands:  # first among the parameters
        b.tensor(operand.tensor)
    epilogue = StagedEpilogue(b, output, fused, op.halves)

    with scheduler.tiles(b) as tile:
        tile = in_output(op, tile)
        epilogue.store(MmaMainloop(b, operands, config, tile).multiply(), tile)
    return b.launch(scheduler.grid)


def plan(op: Gemm, config: MmaConfig, target: Target) -> Plan:
    check(op, config, target)
    gemm, copies = partial(mma_gemm, op, config, target), repack_launches(op, target) if config.repack else []
    return split_or_whole(op, config.tile, config.band, config.splits, target, gemm, copies)
