"""A k loop over a ring of shared-memory stages, for a family that says how to multiply one stage."""

from collections.abc import Callable, Sequence

from ptxgen.builder import Builder, Pointer, Value, commit_copies, wait_copies
from ptxgen.dtypes import s32, u32
from ptxgen.kernels.family import Axes
from ptxgen.kernels.parts.scheduler import Tile
from ptxgen.plan import ceil_div
from ptxgen.ptx.targets import Target
from ptxgen.tiles.operand_copy import OperandCopy, OperandTile

_STAGE_ALIGNMENT = 128


def _room(tile: OperandTile) -> int:
    return ceil_div(tile.shared.size, _STAGE_ALIGNMENT) * _STAGE_ALIGNMENT


def ring_size(tiles: Sequence[OperandTile], stages: int) -> int:
    return stages * sum(map(_room, tiles))


def _is_asynchronous(tile: OperandTile, target: Target) -> bool:
    return target.has("cp.async") and tile.is_asynchronous(stages=2)


def usual_stages(target: Target, axes: Axes) -> Sequence[int]:
    return axes.get("stages") or ((2, 3) if target.has("cp.async") else (2,))


def steps_ahead(tiles: Sequence[OperandTile], stages: int, target: Target) -> int:
    """The steps for which a copy may be in flight."""
    return stages - 1 if all(_is_asynchronous(tile, target) for tile in tiles) else 1


def copies_of(tile: OperandTile, threads: int) -> int:
    """Made by one thread in one step."""
    return ceil_div(tile.extent * tile.depth * tile.tensor.dtype.size, tile.tensor.alignment * threads)


def copy_registers(tiles: Sequence[OperandTile], threads: int, target: Target) -> int:
    """Roughly: for addresses, and for what passes through registers."""
    total = 0
    for tile in tiles:
        held = 0 if _is_asynchronous(tile, target) else ceil_div(tile.tensor.alignment, 4)
        total += copies_of(tile, threads) * (2 + held)
    return total


class CopyRing:
    """While one stage is multiplied, the next `stages - 1` are being filled, with one barrier to a step.

    Without `cp.async`, a step's loads start before the arithmetic and their stores follow it.
    """

    def __init__(self, b: Builder, operands: Sequence[OperandTile], stages: int, tile: Tile) -> None:
        lhs, rhs = operands
        self._b, self._stages, self._depth, self._stage_size = b, stages, lhs.depth, ring_size(operands, 1)
        start = b.shared(ring_size(operands, stages))
        self.starts: tuple[Pointer, Pointer] = start, start + _room(lhs)

        b.comment("Addresses for the copies into shared memory")
        in_flight = stages if b.target.has("cp.async") else 1
        self._copies = [
            OperandCopy(b, lhs, self.starts[0], in_flight, tile.batch, tile.row, tile.k_start, tile.picks),
            OperandCopy(b, rhs, self.starts[1], in_flight, tile.batch, tile.column, tile.k_start),
        ]
        self._asynchronous = any(copy.asynchronous for copy in self._copies)
        self._k_left = b.var(s32, tile.k_length)  # how much of k no copy has asked for yet

        b.comment("Prologue: start filling all stages but one")
        with b.range(0, (stages - 1) * self._stage_size, self._stage_size, name="prologue") as stage:
            self._copy_masked(stage)
            self._end_copies()

    def run(self, multiply: Callable[[Value], None], multiply_last: Callable[[Value], None] | None = None) -> None:
        """Each is given a stage's distance in bytes from the first. The last steps may have code of their own."""
        b, ahead = self._b, self._stages - 1
        read, write = b.var(u32, 0), b.var(u32, ahead * self._stage_size)

        def end_step() -> None:
            self._end_copies()
            write.set(read)
            read.set(b.select(read == ahead * self._stage_size, 0, read + self._stage_size))

        b.comment("Main loop: the steps being copied are whole, so k needs no mask")
        with b.while_(lambda: self._k_left > self._depth, "main_loop"):
            self._await_stage()
            stores = [piece() for copy in self._copies for piece in copy.whole_step(write)]
            multiply(read)
            for store in filter(None, stores):
                store()
            end_step()
        b.comment("Tail: copy the last step of k under a mask, and drain the ring")
        with b.while_(lambda: self._k_left > -ahead * self._depth, "tail_loop"):
            self._await_stage()
            self._copy_masked(write)
            (multiply_last or multiply)(read)
            end_step()

    def _await_stage(self) -> None:
        if self._asynchronous:
            wait_copies(self._b, leaving=self._stages - 2)
        self._b.barrier()  # which also frees the stage that was read last

    def _copy_masked(self, stage: Value) -> None:
        with self._b.if_(self._k_left > 0):
            for copy in self._copies:
                for store in filter(None, [piece() for piece in copy.masked_step(stage, self._k_left)]):
                    store()

    def _end_copies(self) -> None:
        if self._asynchronous:  # even an empty group, so that every wait looks the same distance back
            commit_copies(self._b)
        for copy in self._copies:
            copy.advance()
        self._k_left.set(self._k_left - self._depth)
