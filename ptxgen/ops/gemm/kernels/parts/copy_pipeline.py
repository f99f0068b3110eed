"""A k loop over a pipeline of shared-memory stages, for a family that says how to multiply one stage."""

from collections.abc import Callable, Sequence
from itertools import accumulate

from ptxgen.builder import Builder, Value
from ptxgen.dtypes import u32
from ptxgen.errors import ConfigError
from ptxgen.kernels.tiles.operand_copy import OperandTile
from ptxgen.kernels.tiles.shared_tile import BANK_ROW
from ptxgen.opdef.family import Axes
from ptxgen.ops.gemm.kernels.parts.feed import Feed
from ptxgen.ops.gemm.kernels.parts.scheduler import Tile
from ptxgen.plan import ceil_div
from ptxgen.ptx.targets import Target


def _room(tile: OperandTile) -> int:
    return ceil_div(tile.shared.size, BANK_ROW) * BANK_ROW


def pipeline_size(tiles: Sequence[OperandTile], stages: int) -> int:
    return stages * sum(map(_room, tiles))


def _is_asynchronous(tile: OperandTile, target: Target) -> bool:
    return target.has("cp.async") and tile.is_asynchronous(stages=2)


def check_stages(stages: int) -> None:
    if stages < 2:
        raise ConfigError("stages must be 2 or more: one is filled while another is multiplied", "kernel.stages")


def usual_stages(target: Target, axes: Axes) -> Sequence[int]:
    return axes.get("stages") or ((2, 3) if target.has("cp.async") else (2,))


def steps_ahead(tiles: Sequence[OperandTile], stages: int, target: Target) -> int:
    """The steps for which a copy may be in flight."""
    return stages - 1 if all(_is_asynchronous(tile, target) for tile in tiles) else 1


def copy_registers(tiles: Sequence[OperandTile], threads: int, target: Target) -> int:
    """Roughly: for addresses, and for what passes through registers."""
    total = 0
    for tile in tiles:
        held = 0 if _is_asynchronous(tile, target) else ceil_div(tile.tensor.alignment, 4)
        total += tile.copies(threads) * (2 + held)
    return total


class CopyPipeline:
    """While one stage is multiplied, the next `stages - 1` are being filled, with one barrier to a step.

    Without `cp.async`, a step's loads start before the arithmetic and their stores follow it.
    """

    def __init__(self, b: Builder, operands: Sequence[OperandTile], stages: int, tile: Tile) -> None:
        lhs = operands[0]
        self._b, self._stages, self._depth, self._stage_size = b, stages, lhs.depth, pipeline_size(operands, 1)
        start = b.shared(pipeline_size(operands, stages))
        self.starts = [start + offset for offset in accumulate(map(_room, operands[:-1]), initial=0)]
        self._feed = Feed(b, operands, self.starts, stages if b.target.has("cp.async") else 1, tile)

        b.comment("Prologue: start filling all stages but one")
        with b.range(0, (stages - 1) * self._stage_size, self._stage_size, name="prologue") as stage:
            self._copy_masked(stage)
            self._end_copies()

    def run(self, multiply: Callable[[Value], None], multiply_last: Callable[[Value], None] | None = None) -> None:
        """Each is given a stage's distance in bytes from the first. The last steps may have code of their own."""
        b, feed, ahead = self._b, self._feed, self._stages - 1
        read, write = b.var(u32, 0), b.var(u32, ahead * self._stage_size)

        def end_step() -> None:
            self._end_copies()
            write.set(read)
            read.set(b.select(read == ahead * self._stage_size, 0, read + self._stage_size))

        b.comment("Main loop: the steps being copied are whole, so k needs no mask")
        with b.while_(lambda: feed.k_left > self._depth, "main_loop"):
            feed.await_stage(ahead - 1)
            stores = [piece() for piece in feed.whole_step(write)]
            multiply(read)
            for store in filter(None, stores):
                store()
            end_step()
        b.comment("Tail: copy the last step of k under a mask, and drain the ring")
        with b.while_(lambda: feed.k_left > -ahead * self._depth, "tail_loop"):
            feed.await_stage(ahead - 1)
            self._copy_masked(write)
            (multiply_last or multiply)(read)
            end_step()

    def _copy_masked(self, stage: Value) -> None:
        with self._b.if_(self._feed.k_left > 0):
            for copy in self._feed.copies:
                for store in filter(None, [piece() for piece in copy.masked_step(stage, self._feed.k_left)]):
                    store()

    def _end_copies(self) -> None:
        self._feed.commit()
        self._feed.advance()
