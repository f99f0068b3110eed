"""The `regtile` GEMM, put together from its parts."""

from functools import partial

from ptxgen.builder import Builder
from ptxgen.kernels.epilogue.step import Place
from ptxgen.ops.gemm.kernels.parts.direct_epilogue import DirectEpilogue
from ptxgen.ops.gemm.kernels.parts.output_rows import in_output
from ptxgen.ops.gemm.kernels.parts.scheduler import Scheduler
from ptxgen.ops.gemm.kernels.parts.signature import declare
from ptxgen.ops.gemm.kernels.parts.split_k import split_or_whole
from ptxgen.ops.gemm.kernels.regtile.config import RegtileConfig
from ptxgen.ops.gemm.kernels.regtile.mainloop import RegtileMainloop
from ptxgen.ops.gemm.kernels.regtile.resources import check, needs, operand_tiles
from ptxgen.ops.gemm.op import Gemm
from ptxgen.plan import Launch, Plan, Tensor
from ptxgen.ptx.targets import Target


def regtile_gemm(
    op: Gemm,
    config: RegtileConfig,
    target: Target,
    scheduler: Scheduler,
    output: Tensor,
    fused: Gemm | None,
    name: str = "gemm_regtile",
) -> Launch:
    b = Builder(name, target, config.threads, needs(op, config, target).promised_blocks(target))
    operands = operand_tiles(op, config.tile)
    if not op.gathers_rows:
        declare(b, [*(operand.tensor for operand in operands), output])
    epilogue = DirectEpilogue(b, output, fused, op.halves)

    with scheduler.tiles(b) as tile:
        tile, fusion = in_output(op, tile), epilogue.fusion
        fragment = RegtileMainloop(b, operands, config, tile).multiply()
        offsets = fragment.split(op.halves)[0].column_offsets
        inputs = fusion.prefetch(Place(tile.batch, tile.column + fragment.column, offsets)) if fusion else {}
        epilogue.store(fragment, tile, inputs)
    return b.launch(scheduler.grid)


def plan(op: Gemm, config: RegtileConfig, target: Target) -> Plan:
    check(op, config, target)
    gemm = partial(regtile_gemm, op, config, target)
    return split_or_whole(op, config.tile, config.band, config.splits, target, gemm)
