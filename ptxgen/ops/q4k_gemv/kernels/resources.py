"""What a config takes of an SM, the grid that fills a GPU with it, and the configs that cannot work."""

from ptxgen.builder import warp
from ptxgen.builder.builder import check_shared
from ptxgen.dtypes import f32
from ptxgen.errors import ConfigError
from ptxgen.opdef.family import check_ranges, setting_text
from ptxgen.ops.q4k_gemv.kernels.config import STRIP, Q4kConfig
from ptxgen.ops.q4k_gemv.kernels.product import Product
from ptxgen.ops.q4k_gemv.op import BLOCK, Q4kGemv
from ptxgen.plan import Dim, ceil_div, maximum, minimum
from ptxgen.ptx.targets import MAX_GRID, MAX_THREADS, Target, blocks_per_sm, register_limit

_SHARED_SHARE = 0.75  # of an SM's; the rest stays L1, where loads in flight wait


def warp_strips(op: Q4kGemv, config: Q4kConfig) -> int:
    return config.strips * (2 if op.gate_up else 1)


def partial_bytes(kind: type[Product], op: Q4kGemv, config: Q4kConfig) -> int:
    return config.threads * warp_strips(op, config) * kind.results(config.columns) * f32.size


def shared_bytes(kind: type[Product], op: Q4kGemv, config: Q4kConfig) -> int:
    return ceil_div(kind.cache_bytes(config), 128) * 128 + partial_bytes(kind, op, config)


def resident_blocks(kind: type[Product], op: Q4kGemv, config: Q4kConfig, target: Target) -> int:
    registers, shared = kind.registers(config.columns, warp_strips(op, config)), shared_bytes(kind, op, config)
    return max(1, blocks_per_sm(target, config.threads, registers, int(shared / _SHARED_SHARE)))


def grid(config: Q4kConfig, m: Dim, n: Dim, room: Dim) -> tuple[Dim, Dim]:
    """No more blocks along n than the GPU has `room` for, and as many tiles for each as for any other."""
    tiles = ceil_div(n, config.tile[1])
    return ceil_div(tiles, maximum(1, ceil_div(tiles, room))), minimum(ceil_div(m, config.columns), MAX_GRID[1])


def check(kind: type[Product], op: Q4kGemv, config: Q4kConfig, target: Target) -> None:
    kind.check_op(op, target)
    check_ranges(config)
    (columns, rows, depth), (down, _) = config.tile, config.warps
    if columns not in kind.columns:
        choices = ", ".join(map(str, kind.columns))
        raise ConfigError(f"a tile's m, its rows of x, is one of {choices}, not {columns}", "kernel.tile")
    if columns > 1 and not op.batched:
        raise ConfigError(f"every shape has an m of 1, so the tile's m is 1, not {columns}", "kernel.tile")
    if depth % BLOCK:
        raise ConfigError(f"a tile's k is a multiple of {BLOCK}, and {depth} is not", "kernel.tile")
    if config.threads > MAX_THREADS:
        message = f"{setting_text(config.warps)} warps are more than the {MAX_THREADS // warp.SIZE} of a block"
        raise ConfigError(message, "kernel.warps")
    if rows % (STRIP * down):
        message = f"a warp takes a multiple of {STRIP} rows, so a tile's n is a multiple of {STRIP * down}, not {rows}"
        raise ConfigError(message, "kernel.tile")
    registers, limit = kind.registers(columns, warp_strips(op, config)), register_limit(config.threads)
    if registers > limit:
        share = f"{rows // down} rows to a warp need about {registers} registers a thread"
        raise ConfigError(f"{share}, and {config.threads} threads can have {limit}; take a smaller tile", "kernel.tile")
    check_shared(shared_bytes(kind, op, config), target, "; take a tile with less k", "kernel.tile")
