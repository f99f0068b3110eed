"""The `regtile` GEMM, put together from its parts."""

from ptxgen.builder import Builder
from ptxgen.kernels.parts.direct_epilogue import DirectEpilogue
from ptxgen.kernels.parts.fusion import Fusion
from ptxgen.kernels.parts.scheduler import Raster, SplitK
from ptxgen.kernels.parts.split_k import partial_sums, reduce_splits
from ptxgen.kernels.regtile.config import RegtileConfig
from ptxgen.kernels.regtile.mainloop import RegtileMainloop
from ptxgen.kernels.regtile.resources import check, needs, operand_tiles
from ptxgen.ops import Gemm
from ptxgen.plan import Launch, Plan
from ptxgen.ptx.targets import Target


def regtile_gemm(op: Gemm, config: RegtileConfig, target: Target, scheduler: Raster) -> Launch:
    b = Builder("gemm_regtile", target, config.threads, needs(op, config, target).promised_blocks(target))
    b.tensor(op.a)
    b.tensor(op.b)
    whole = config.splits == 1  # only a finished sum can take the epilogue
    epilogue = DirectEpilogue(b, op.c, op) if whole else DirectEpilogue(b, partial_sums(config.splits), None)

    with scheduler.tiles(b) as tile:
        sums = RegtileMainloop(b, operand_tiles(op, config.tile), config, tile).multiply()
        epilogue.store(
            sums, tile, Fusion(b, op).biases(tile.column + sums.column, sums.column_offsets) if whole else {}
        )
    return b.launch(scheduler.grid)


def plan(op: Gemm, config: RegtileConfig, target: Target) -> Plan:
    check(op, config, target)
    if config.splits == 1:
        launches = [regtile_gemm(op, config, target, Raster(op, config.tile, config.band))]
    else:
        shares = SplitK(op, config.tile, config.band, config.splits)
        launches = [regtile_gemm(op, config, target, shares), reduce_splits(op, config.splits, target)]
    return Plan(*launches, requirements=op.requirements)
