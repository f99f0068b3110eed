"""The layouts in shared memory, what a config takes of an SM, and the configs that cannot work."""

from dataclasses import replace
from functools import lru_cache

from ptxgen.builder import Value, warp, wmma
from ptxgen.dtypes import bf16, f16, f32
from ptxgen.errors import ConfigError
from ptxgen.kernels.needs import Needs
from ptxgen.kernels.tiles.operand_copy import OperandTile
from ptxgen.kernels.tiles.padded_tile import PaddedTile
from ptxgen.kernels.tiles.thread_map import ThreadMap
from ptxgen.opdef.family import check_ranges
from ptxgen.ops.gemm.kernels.parts.copy_pipeline import check_stages, copy_registers, pipeline_size
from ptxgen.ops.gemm.kernels.parts.signature import assuming, check_one_dtype
from ptxgen.ops.gemm.kernels.wmma.config import WmmaConfig
from ptxgen.ops.gemm.op import Gemm
from ptxgen.plan.tensor import WIDEST_ACCESS
from ptxgen.ptx.targets import Target

UNITS = wmma.SIDE, wmma.SIDE
_PHASE = 8  # lanes whose 16-byte accesses go to the banks together


class _SpreadRows(ThreadMap):
    """The short rows that one phase fills are taken far enough apart for the gaps to leave them different banks."""

    def position(self, thread: Value) -> tuple[Value, Value]:
        (row, column), together = super().position(thread), _PHASE // self.lanes
        return row // _PHASE * _PHASE + row % together * self.lanes + row % _PHASE // together, column


class _Operand(OperandTile):
    @property
    def shared(self) -> PaddedTile:
        """`wmma` knows no swizzle, only a stride."""
        swizzled = super().shared
        return PaddedTile(swizzled.rows, swizzled.columns, swizzled.element_size, gap=WIDEST_ACCESS)

    def thread_map(self, threads: int) -> ThreadMap:
        usual = super().thread_map(threads)
        return _SpreadRows(**vars(usual)) if self.tensor.alignment == WIDEST_ACCESS and usual.lanes < _PHASE else usual


@lru_cache(maxsize=256)
def operand_tiles(op: Gemm, tile: tuple[int, int, int]) -> tuple[OperandTile, ...]:
    a, b, _ = op.matrices
    return _Operand(a, 2, tile[0], tile[2]), *_Operand(b, 1, tile[1], tile[2]).split(op.halves)


def staging(op: Gemm, config: WmmaConfig) -> PaddedTile:
    """For each half of b, one matrix from each warp's rows. Half a warp writes four rows of 32 bytes at a time."""
    return PaddedTile(config.warps[0] * wmma.SIDE, config.tile[1] // op.halves, f32.size, gap=32)


def needs(op: Gemm, config: WmmaConfig, target: Target) -> Needs:
    tiles, (rows, columns) = operand_tiles(op, config.tile), config.warp_tile
    accumulators, matrices = rows * columns // warp.SIZE, (rows + columns) // 4
    registers = accumulators + 2 * matrices + copy_registers(tiles, config.threads, target) + 40
    shared = max(pipeline_size(tiles, config.stages), op.halves * staging(op, config).size)
    return Needs(config.threads, shared, accumulators + matrices + 16, registers)


def adopt(op: Gemm) -> Gemm:
    """The output leaves four accumulators at a time, so it needs no more alignment than that."""
    return assuming(op, replace(op.alignment, c=min(op.alignment.c, 4 * op.out_dtype.size)))


def check(op: Gemm, config: WmmaConfig, target: Target) -> None:
    check_op(op, target)
    check_ranges(config)
    check_stages(config.stages)
    config.check_shape(UNITS, op.halves)
    if config.tile[2] % wmma.SIDE:
        raise ConfigError(f"the tile's k must be a multiple of {wmma.SIDE}, not {config.tile[2]}", "kernel.tile")
    needs(op, config, target).check(target)


def check_op(op: Gemm, target: Target) -> None:
    if op.a_dtype not in (f16, bf16):
        hint = "; tensor cores do not multiply true f32, so say tf32 for the mma family, on sm_80 or later"
        raise ConfigError(
            f"the wmma family takes f16 or bf16, not {op.a_dtype}{hint * (op.a_dtype == f32)}", "dtypes.a"
        )
    check_one_dtype(op, "the wmma family")
    if op.a_dtype == bf16 and not target.has("bf16"):
        raise ConfigError(f"tensor cores take bf16 on sm_80 or later, not {target.name}; scalar families do", "target")
