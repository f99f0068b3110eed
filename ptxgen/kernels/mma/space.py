"""The configs worth trying. What the user lists is taken as it is; the rest is fitted to it."""

from collections.abc import Iterator
from itertools import product

from ptxgen.builder import warp
from ptxgen.kernels.family import Axes
from ptxgen.kernels.mma.config import MmaConfig
from ptxgen.kernels.mma.resources import resources
from ptxgen.ops import Gemm
from ptxgen.plan.tensor import WIDEST_ACCESS
from ptxgen.ptx.targets import Target, register_limit

_SIDES = ((32, 32), (32, 64), (32, 128), (64, 32), (64, 64), (64, 128), (128, 32), (128, 64), (96, 128), (128, 96))
_SIDES += ((128, 128), (64, 256), (256, 64), (128, 256), (256, 128))
_GRIDS = ((1, 1), (1, 2), (2, 1), (2, 2), (1, 4), (4, 1), (3, 2), (2, 3), (2, 4), (4, 2), (1, 8), (8, 1), (4, 4))


def space(op: Gemm, target: Target, axes: Axes) -> Iterator[MmaConfig]:
    depths = (32,) if op.a_dtype.size == 4 else (32, 64)
    tiles = axes.get("tile") or [(*sides, depth) for sides in _SIDES for depth in depths]
    unaligned = min(op.alignment.a, op.alignment.b) < WIDEST_ACCESS
    for tile in tiles:
        for repack in axes.get("repack") or (False, True)[: 1 + unaligned]:
            for warps, prefetch in _warp_choices(op, tile, repack, axes):
                room = target.shared_per_block // ((tile[0] + tile[1]) * tile[2] * op.a_dtype.size)
                # Fewer than three stages hide little latency: they are for tiles that leave no room.
                stages = axes.get("stages") or [count for count in (3, 4) if count <= room] or [max(1, room)]
                for rest in product(stages, [prefetch], axes.get("splits") or (1, 2, 4, 8), axes.get("band") or [8]):
                    yield MmaConfig(tile, warps, rest[0], rest[1], rest[2], rest[3], repack)


def _warp_choices(op: Gemm, tile: tuple[int, int, int], repack: bool, axes: Axes) -> list[tuple[tuple[int, int], bool]]:
    """Warp grids, each with prefetch if that leaves ptxas enough registers not to spill."""

    def fits(warps: tuple[int, int], prefetch: bool) -> bool:
        config = MmaConfig(tile, warps, min(axes.get("stages") or [3]), prefetch, repack=repack)
        return resources(op, config).registers <= register_limit(config.threads)

    def prefetches(warps: tuple[int, int]) -> list[bool]:
        return list(axes.get("prefetch") or [fits(warps, True)])

    grids = axes.get("warps")
    if not grids:
        dividing = [
            (down, across)
            for down, across in _GRIDS
            if not (tile[0] % (down * warp.MMA_M) or tile[1] % (across * warp.MMA_N))
        ]
        # Squarer shares load fewer fragments. Keep the squarest grid of each size.
        dividing.sort(key=lambda grid: tile[0] // grid[0] + tile[1] // grid[1], reverse=True)
        by_size = {grid[0] * grid[1]: grid for grid in dividing if fits(grid, min(prefetches(grid)))}
        sizes = [size for size in (4, 8) if size in by_size and tile[0] * tile[1] >= size * 256 * (size // 4) ** 2]
        grids = [by_size[size] for size in sizes or sorted(by_size)[:1]]
        if "tile" in axes and not grids:  # the user's tile is tried, or refused, on the grid that suits it best
            grids = [grid for grid in dividing if grid[0] * grid[1] <= 8][-1:] or [(1, 1)]
    choices = [(warps, prefetch) for warps in grids for prefetch in prefetches(warps)]
    return choices if "tile" in axes or tile[:2] == _SIDES[0] else [choice for choice in choices if fits(*choice)]
