"""The keys and rules of a family whose warps each take a rectangle of the block's tile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ptxgen.builder import warp
from ptxgen.errors import ConfigError
from ptxgen.kernels.needs import Needs
from ptxgen.opdef.family import Axes, setting_text
from ptxgen.ptx.targets import MAX_THREADS


@dataclass(frozen=True)
class WarpGrid:
    tile: tuple[int, int, int]
    warps: tuple[int, int]
    stages: int

    @property
    def threads(self) -> int:
        return self.warps[0] * self.warps[1] * warp.SIZE

    @property
    def warp_tile(self) -> tuple[int, int]:
        return self.tile[0] // self.warps[0], self.tile[1] // self.warps[1]

    def check_shape(self, units: tuple[int, int], halves: int = 1) -> None:
        """A warp's rows, and its columns in each of the `halves` of b, are multiples of `units`."""
        units, why = (units[0], units[1] * halves), " (a gated tile is half gate and half up projection)" * (halves > 1)
        if self.threads > MAX_THREADS:
            rule = f"a block has at most {MAX_THREADS} threads"
            raise ConfigError(f"{rule}, and {setting_text(self.warps)} warps are {self.threads}", "kernel.warps")
        for side, unit, what in zip(self.tile, units, ("m", "n"), strict=False):
            if side % unit:
                raise ConfigError(f"the tile's {what} must be a multiple of {unit}, not {side}{why}", "kernel.tile")
        for side, count, unit, what in zip(self.tile, self.warps, units, ("rows", "columns"), strict=False):
            if side % (count * unit):
                message = f"a warp takes a multiple of {unit} {what}, so {count} warps cannot share {side} {what}"
                raise ConfigError(message + why, "kernel.warps")

    def usual_grids(
        self, units: tuple[int, int], axes: Axes, needs: "Callable[[Self], Needs]", smallest: bool
    ) -> Sequence[tuple[int, int]]:
        """Those of four or eight warps that leave room in the registers. A tile that was named takes what it can get.

        So does the `smallest` of the usual tiles, which then explains a refusal.
        """
        grids = axes.get("warps") or self._grids(units)
        if "tile" in axes and "warps" in axes:
            return grids
        roomy = [grid for grid in grids if needs(replace(self, warps=grid)).roomy]
        usual = [grid for grid in roomy if "warps" in axes or grid[0] * grid[1] in (4, 8)]
        return usual or ((roomy or grids)[-1:] if smallest or "tile" in axes else [])

    def _grids(self, units: tuple[int, int]) -> list[tuple[int, int]]:
        """For each number of warps that can share the tile, fewest first, the grid with the squarest shares."""
        rows, columns, _ = self.tile
        downs, acrosses = (
            [count for count in range(1, 9) if side % (count * unit) == 0]
            for side, unit in zip(self.tile, units, strict=False)
        )
        dividing = [(down, across) for down in downs for across in acrosses if down * across <= 16]
        dividing.sort(key=lambda grid: (grid[0] * grid[1], -(rows // grid[0] + columns // grid[1])))
        return list({down * across: (down, across) for down, across in dividing}.values()) or [(1, 1)]
