"""The configs worth trying."""

from collections.abc import Iterator
from itertools import product

from ptxgen.opdef.family import Axes
from ptxgen.ops.gemm.kernels.parts.copy_pipeline import usual_stages
from ptxgen.ops.gemm.kernels.wmma.config import WmmaConfig
from ptxgen.ops.gemm.kernels.wmma.resources import UNITS, needs
from ptxgen.ops.gemm.op import Gemm
from ptxgen.ptx.targets import Target

_SIDES = [(32, 32), (32, 64), (64, 32), (64, 64), (32, 128), (64, 128), (128, 64), (128, 128), (128, 256), (256, 128)]
_LARGEST_SPLIT_TILE = 64 * 128


def space(op: Gemm, target: Target, axes: Axes) -> Iterator[WmmaConfig]:
    tiles = axes.get("tile") or [(*sides, depth) for sides in _SIDES for depth in (32, 64)]
    for tile in tiles:
        grids = WmmaConfig(tile).usual_grids(
            (UNITS[0], UNITS[1] * op.halves), axes, lambda config: needs(op, config, target), smallest=tile == tiles[0]
        )
        splits = axes.get("splits") or ((1, 4) if tile[0] * tile[1] <= _LARGEST_SPLIT_TILE else [1])
        for settings in product(grids, usual_stages(target, axes), splits, axes.get("band") or [WmmaConfig.band]):
            yield WmmaConfig(tile, *settings)
