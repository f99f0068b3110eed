"""What a config takes of an SM, and the configs that cannot work."""

from dataclasses import dataclass
from functools import lru_cache

from ptxgen.builder import warp
from ptxgen.builder.builder import check_shared
from ptxgen.dtypes import DType, bf16, f16, f32, tf32
from ptxgen.errors import ConfigError
from ptxgen.kernels.family import check_ranges, setting_text
from ptxgen.kernels.mma.config import MmaConfig
from ptxgen.kernels.parts.repack import operand_tiles
from ptxgen.ops import Gemm
from ptxgen.plan import ceil_div
from ptxgen.plan.tensor import WIDEST_ACCESS
from ptxgen.ptx.targets import MAX_THREADS, Target, blocks_per_sm, register_limit

DTYPES = (f16, bf16, tf32)
TILE_STEP = 32
# For addresses and counters. The second is from what ptxas 13.0 took over the search space.
_FEWEST_OTHER_REGISTERS, _USUAL_OTHER_REGISTERS = 16, 48


@dataclass(frozen=True)
class Resources:
    shared: int
    tile_registers: int  # sums and fragments
    registers: int  # enough that ptxas is unlikely to spill
    copies: int  # of one thread in one step
    slow_copies: int  # those of them that pass through registers

    def resident_blocks(self, target: Target, threads: int, registers: int | None = None) -> int:
        registers = min(registers or self.registers, register_limit(threads))
        return max(1, blocks_per_sm(target, threads, registers, self.shared))


@lru_cache(maxsize=1024)
def resources(op: Gemm, config: MmaConfig) -> Resources:
    staged: DType = f32 if config.splits > 1 or op.epilogue.beta is not None else op.out_dtype
    ring = config.stages * (config.tile[0] + config.tile[1]) * config.tile[2] * op.a_dtype.size
    shared = max(ring, config.warps[0] * warp.MMA_M * config.tile[1] * staged.size)

    rows, columns = config.warp_tile
    tile_registers = rows * columns // warp.SIZE + (rows + columns) // 4 * (1 + config.prefetch)
    copies = slow_copies = 0
    others = _USUAL_OTHER_REGISTERS
    if op.epilogue.bias is not None and columns <= 32:  # a narrow share's few fragments leave no room for its biases
        others += columns // 4
    for tile in operand_tiles(op, config.tile, config.repack):
        width = tile.tensor.alignment
        count = ceil_div(tile.extent * tile.depth * op.a_dtype.size, width * config.threads)
        copies += count
        others += count // 2 if width == WIDEST_ACCESS else 12 + count // 8
        if not tile.is_asynchronous(config.stages):
            slow_copies += count
            others += min(count * max(1, width // 4), 32)
        if op.picks_rows and tile.k_axis == 2:  # an address to each row
            others += 2 * len(tile.thread_map(config.threads).row_offsets)
        if op.a_dtype.size == 4 and not tile.k_major:  # loads of single words need more addresses
            others += 4
    return Resources(shared, tile_registers, tile_registers + others, copies, slow_copies)


def check(op: Gemm, config: MmaConfig, target: Target) -> None:
    check_op(op, target)
    _check_shape(config)
    needs, limit = resources(op, config), register_limit(config.threads)
    advice = "; take a smaller tile or fewer stages" if config.stages > 1 else "; take a smaller tile"
    check_shared(needs.shared, target, advice, "kernel.tile")
    if (registers := needs.tile_registers + _FEWEST_OTHER_REGISTERS) > limit:
        share = f"a warp's {setting_text(config.warp_tile)} share of the tile needs at least {registers} registers"
        advice = "take a smaller tile or another warp grid"
        raise ConfigError(f"{share} a thread, and {config.threads} threads can have {limit}; {advice}", "kernel.tile")


def check_op(op: Gemm, target: Target) -> None:
    if not target.has("mma.k16"):
        raise ConfigError(f"the mma family needs sm_80 or later, not {target.name}", "target")
    if op.a_dtype not in DTYPES:
        hint = "; tensor cores do not multiply true f32, so say tf32 to allow 11-bit inputs" * (op.a_dtype == f32)
        raise ConfigError(f"the mma family takes f16, bf16 or tf32, not {op.a_dtype}{hint}", "dtypes.a")
    if op.b_dtype != op.a_dtype:
        raise ConfigError(f"the mma family needs a and b of one dtype, not {op.a_dtype} and {op.b_dtype}", "dtypes.b")


def _check_shape(config: MmaConfig) -> None:
    check_ranges(config)
    if any(side % TILE_STEP for side in config.tile):
        message = f"a tile's sides are multiples of {TILE_STEP}, and those of {setting_text(config.tile)} are not"
        raise ConfigError(message, "kernel.tile")
    if config.threads > MAX_THREADS:
        message = f"{setting_text(config.warps)} warps are {config.threads} threads; a block has at most {MAX_THREADS}"
        raise ConfigError(message, "kernel.warps")
    for side, warps, unit, what in zip(
        config.tile, config.warps, (warp.MMA_M, warp.MMA_N), ("rows", "columns"), strict=False
    ):
        if side % (warps * unit):
            message = f"a warp takes a multiple of {unit} {what}, so {warps} warps cannot share {side} {what}"
            raise ConfigError(message, "kernel.warps")
