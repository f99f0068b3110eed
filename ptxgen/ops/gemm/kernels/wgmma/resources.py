"""What a config takes of an SM: the stages, the epilogue's staging, the threads and their registers."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from ptxgen.builder import mbarrier, tma, warp, warpgroup
from ptxgen.dtypes import f32
from ptxgen.kernels.tiles.operand_copy import OperandTile
from ptxgen.ops.gemm.kernels.parts.repack import operand_tiles
from ptxgen.ops.gemm.kernels.wgmma.config import WgmmaConfig, promotes
from ptxgen.ops.gemm.kernels.wgmma.staging import Staging, staging_of
from ptxgen.ops.gemm.op import Gemm
from ptxgen.plan import ceil_div
from ptxgen.ptx.targets import Target, register_limit

OTHER_REGISTERS = 24  # that a consumer needs beside its sums, at the least
_ROOMY = 64  # with this many to spare, the consumers need none of the producer's
_NARROWEST_BOX = 32  # elements


@dataclass(frozen=True)
class Stage:
    tiles: tuple[OperandTile, OperandTile]  # a and b
    offsets: tuple[int, int]
    size: int

    @property
    def slices(self) -> int:
        """Of k, each as deep as one MMA."""
        a = self.tiles[0]
        return a.depth * a.tensor.dtype.size // warpgroup.K_BYTES

    @cached_property
    def largest_box(self) -> int:
        return max(each.shared.size // each.shared.panels for each in self.tiles)


@dataclass(frozen=True)
class RoleRegisters:
    """For `setmaxnreg`. Together they are no more than the block starts with, or it would wait for ever."""

    producer: int
    consumer: int


@dataclass(frozen=True)
class Resources:
    stage: Stage
    staging: Staging | None  # None if the sums leave from registers
    shared: int
    threads: int
    sum_registers: int
    role_registers: RoleRegisters | None

    @property
    def postponed_panels(self) -> int:
        return len(self.staging.panels) if self.staging and self.staging.postponed else 0

    @property
    def consumer_registers(self) -> int:
        return self.role_registers.consumer if self.role_registers else register_limit(self.threads)


@lru_cache(maxsize=256)
def stage_of(op: Gemm, tile: tuple[int, int, int]) -> Stage:
    a, b = map(_widened, operand_tiles(op, tile))
    a_size, b_size = (ceil_div(each.shared.size, tma.SWIZZLE_PERIOD) * tma.SWIZZLE_PERIOD for each in (a, b))
    return Stage((a, b), (0, a_size), a_size + b_size)


def _widened(tile: OperandTile) -> OperandTile:
    """An odd width of a transposed operand would take many boxes of narrow rows. Loading a little more is cheaper."""
    if tile.k_major or tile.extent < _NARROWEST_BOX:
        return tile
    return replace(tile, extent=ceil_div(tile.extent, _NARROWEST_BOX) * _NARROWEST_BOX)


def inbox_size(config: WgmmaConfig) -> int:
    return config.splits * config.tile[0] * config.tile[1] // config.owners * f32.size if config.cluster_sum else 0


def sum_registers(op: Gemm, config: WgmmaConfig) -> int:
    """FP8 takes a block more, for the short sums."""
    return (config.blocks + promotes(op)) * config.sides[1] // 2


@lru_cache(maxsize=1024)
def resources(op: Gemm, config: WgmmaConfig, target: Target) -> Resources:
    stage = stage_of(op, config.tile)
    fixed = config.stages * (stage.size + 2 * mbarrier.SIZE) + inbox_size(config) + config.cluster_sum * mbarrier.SIZE
    staging = staging_of(op, config, (target.shared_per_block - fixed) // config.consumers)
    shared = fixed + (config.consumers * staging.size if staging else 0)

    sums, roles = sum_registers(op, config), None
    held = sums // 2 if staging and staging.postponed else 0
    threads = config.consumers * warpgroup.SIZE + (warpgroup.SIZE if op.gathers_rows else warp.SIZE)
    if config.consumers > 1 and sums + held + _ROOMY > register_limit(threads):
        # Only a whole warpgroup can give up registers.
        threads = (config.consumers + 1) * warpgroup.SIZE
        producer = 32 if config.consumers == 3 else 40 if sums < 192 else 24
        if op.gathers_rows:  # it holds an address for each of its rows
            producer = 40 + ceil_div(len(stage.tiles[0].thread_map(warpgroup.SIZE).row_offsets), 4) * 8
        pool = register_limit(threads) * (config.consumers + 1)
        roles = RoleRegisters(producer, (pool - producer) // config.consumers // 8 * 8)
    return Resources(stage, staging, shared, threads, sums + held, roles)
