"""The configs worth trying."""

from collections.abc import Iterator
from itertools import product

from ptxgen.builder import warp
from ptxgen.opdef.family import Axes
from ptxgen.ops.gemm.kernels.parts.copy_pipeline import usual_stages
from ptxgen.ops.gemm.kernels.regtile.config import UNITS, RegtileConfig
from ptxgen.ops.gemm.kernels.regtile.resources import depths, needs
from ptxgen.ops.gemm.op import Gemm
from ptxgen.ptx.targets import Target

_SIDES = [(32, 32), (32, 64), (64, 32), (64, 64), (32, 128), (128, 32), (64, 128), (128, 64), (128, 128)]
_SIDES += [(128, 256), (256, 128)]
_SPLITS, _LARGEST_SPLIT_TILE = (1, 2, 4, 8, 16), 128 * 128
_LONGEST_STEP = 1024  # FMAs of a thread. Twice as many fill a 32 KiB instruction cache


def space(op: Gemm, target: Target, axes: Axes) -> Iterator[RegtileConfig]:
    tiles = axes.get("tile") or [(*sides, depth) for sides in _SIDES for depth in depths(op) if depth <= 32]
    for tile in tiles:
        rows, columns, depth = tile
        grids = RegtileConfig(tile).usual_grids(
            (UNITS[0], UNITS[1] * op.halves), axes, lambda config: needs(op, config, target), smallest=tile == tiles[0]
        )
        if "tile" not in axes:
            grids = [grid for grid in grids if rows * columns * depth <= _LONGEST_STEP * grid[0] * grid[1] * warp.SIZE]
        splits = axes.get("splits") or (_SPLITS if rows * columns <= _LARGEST_SPLIT_TILE or "tile" in axes else [1])
        for settings in product(grids, usual_stages(target, axes), splits, axes.get("band") or [RegtileConfig.band]):
            yield RegtileConfig(tile, *settings)
