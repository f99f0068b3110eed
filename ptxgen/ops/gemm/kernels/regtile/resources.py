"""The layouts in shared memory, what a config takes of an SM, and the configs that cannot work."""

from functools import lru_cache

from ptxgen.errors import ConfigError
from ptxgen.kernels.needs import Needs
from ptxgen.kernels.tiles.operand_copy import OperandTile
from ptxgen.kernels.tiles.padded_tile import PaddedTile, skewed
from ptxgen.kernels.tiles.thread_map import ThreadMap
from ptxgen.opdef.family import check_ranges
from ptxgen.ops.gemm.kernels.parts.copy_pipeline import check_stages, copy_registers, pipeline_size
from ptxgen.ops.gemm.kernels.parts.signature import check_scalar_op
from ptxgen.ops.gemm.kernels.regtile.config import UNITS, VECTOR, RegtileConfig
from ptxgen.ops.gemm.op import Gemm
from ptxgen.plan.tensor import WIDEST_ACCESS
from ptxgen.ptx.targets import Target

_DEPTHS = (8, 16, 32, 64)
_OTHER_REGISTERS = 36  # from what ptxas 13.0 took over the search space
_SHORTEST_ROW = 32  # bytes: a sector


class RegtileOperand(OperandTile):
    @property
    def shared(self) -> PaddedTile:
        size = self.tensor.dtype.size
        if self.k_major:
            return skewed(self.extent, self.depth, size, WIDEST_ACCESS)
        return PaddedTile(self.depth, self.extent, size)

    def thread_map(self, threads: int) -> ThreadMap:
        """A step is shallow, so a row needs enough lanes for every thread to have work."""
        shared = self.shared
        vector = self.tensor.alignment // shared.element_size
        lanes = max(super().thread_map(threads).lanes, threads // shared.rows)
        return ThreadMap.widest(shared.rows, shared.columns, vector, threads, 1 << (lanes - 1).bit_length())


@lru_cache(maxsize=256)
def operand_tiles(op: Gemm, tile: tuple[int, int, int]) -> tuple[RegtileOperand, ...]:
    return RegtileOperand(op.a, 2, tile[0], tile[2]), *RegtileOperand(op.b, 1, tile[1], tile[2]).split(op.halves)


@lru_cache(maxsize=1024)
def _needs(op: Gemm, config: RegtileConfig, target: Target) -> Needs:
    tiles, (rows, columns) = operand_tiles(op, config.tile), config.thread_tile
    # An operand that is loaded along k comes four steps at a time, and the other has to wait for it.
    factors = VECTOR * (min(rows, columns) + 2) if any(tile.k_major for tile in tiles) else 2 * (rows + columns)
    registers = rows * columns + factors + copy_registers(tiles, config.threads, target) + _OTHER_REGISTERS
    if op.gathers_rows:  # an address to each row
        registers += 2 * len(tiles[0].thread_map(config.threads).row_offsets)
    return Needs(config.threads, pipeline_size(tiles, config.stages), rows * columns + rows + columns + 16, registers)


def needs(op: Gemm, config: RegtileConfig, target: Target) -> Needs:
    return _needs(op, RegtileConfig(config.tile, config.warps, config.stages), target)


def depths(op: Gemm) -> list[int]:
    return [depth for depth in _DEPTHS if depth * op.a_dtype.size >= _SHORTEST_ROW]


def check(op: Gemm, config: RegtileConfig, target: Target) -> None:
    check_scalar_op(op, target)
    check_ranges(config)
    check_stages(config.stages)
    config.check_shape(UNITS, op.halves)
    if config.tile[2] not in depths(op):
        rule = f"for {op.a_dtype} the k of a regtile tile is one of {', '.join(map(str, depths(op)))}"
        raise ConfigError(f"{rule}, not {config.tile[2]}", "kernel.tile")
    needs(op, config, target).check(target)


def may_be_default(op: Gemm, config: RegtileConfig) -> bool:
    """A gated GEMM is one launch with no scratch, unless more is asked for."""
    return op.halves == 1 or config.splits == 1
