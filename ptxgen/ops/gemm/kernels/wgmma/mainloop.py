"""The k loop of a consumer: wait for a stage, multiply it, and hand it back."""

from itertools import product

from ptxgen.builder import Builder, Pointer, Value, Var, tma, warpgroup
from ptxgen.dtypes import pred, s32, u32
from ptxgen.kernels.tiles.descriptors import Descriptors
from ptxgen.kernels.tiles.pipeline import Pipeline
from ptxgen.ops.gemm.kernels.wgmma.accumulators import Accumulators
from ptxgen.ops.gemm.kernels.wgmma.config import WgmmaConfig
from ptxgen.ops.gemm.kernels.wgmma.resources import Stage

_PROMOTED_SLICES = 4  # 128 of k, between two additions of FP8 sums into f32


class Mainloop:
    """One step's MMAs are queued before the last step's are waited for, so the tensor cores never drain.

    `first` is this consumer's first row of the tile, as the instruction sees it. A tile's first MMA overwrites the
    sums, so only a k of 0 needs them cleared: once if all tiles have the `same_k`, else for each.
    """

    _adds_to_sums = False

    def __init__(
        self,
        b: Builder,
        config: WgmmaConfig,
        stage: Stage,
        start: Pointer,
        pipeline: Pipeline,
        first: Value | int,
        same_k: bool,
    ) -> None:
        self._b, self._stage, self._pipeline, self._depth = b, stage, pipeline, config.tile[2]
        self._has_more_tiles = not config.cluster_sum
        left, right = (1, 0) if config.swap else (0, 1)
        self._operands = [
            Descriptors(b, stage.tiles[index], start + stage.offsets[index], outer)
            for index, outer in ((left, first), (right, 0))
        ]
        self._empty, self._releases = pipeline.releases(b.thread.x % warpgroup.SIZE)
        self._at, self.sums = pipeline.position(), Accumulators(b, config.blocks, config.sides[1])
        self._previous, self._left = b.var(u32, 0), b.var(s32, 0)
        self._holds_a_stage = b.var(pred, 0)  # at the tile's end, that this thread has to hand back
        self._never, self._always = b.constant(pred, 0), b.constant(pred, 1)
        self._is_fresh = False  # the step being written can only be a tile's first
        self._clears_each = self._adds_to_sums or not same_k
        if not self._clears_each:
            self.sums.clear()

    def begin(self, k_length: Value) -> None:
        self._left.set(k_length)
        self._is_fresh = True
        self._holds_a_stage.set(self._releases & (self._left > 0))
        if self._clears_each:
            self.sums.clear()

    def step(self) -> None:
        """Queue the MMAs of one step, if the tile has one left."""
        with self._b.if_(self._left > 0):
            self._next_stage()
        self._is_fresh = False

    def run(self) -> None:
        """Queue the rest of the tile's MMAs. The last of them are still running afterwards."""
        if self._is_fresh and not self._adds_to_sums:
            self.step()  # apart, so that the loop need not ask whether a step is the first
        with self._b.while_(lambda: self._left > 0, "main_loop"):
            self._next_stage()

    def finish(self) -> None:
        warpgroup.wait(self._b)
        if self._has_more_tiles:
            self._empty[self._previous].arrive(when=self._holds_a_stage)

    def skip(self, k_length: Value) -> None:
        """Pass over the stages of a tile that is another consumer's."""
        self._at.skip((k_length.to(u32) + (self._depth - 1)) // self._depth)

    def _next_stage(self) -> None:
        self._pipeline.wait_until_full(self._at)
        self._multiply_stage([operand.in_stage(self._at.stage, self._stage.size) for operand in self._operands])
        self._at.advance()
        self._left.set(self._left - self._depth)

    def _multiply_stage(self, stages: list[Value]) -> None:
        b = self._b
        warpgroup.fence(b)
        for index in range(self._stage.slices):
            for block, sums in enumerate(self.sums.blocks):
                self._multiply(
                    sums, stages, block, index, self._never if self._is_fresh and not index else self._always
                )
        warpgroup.commit(b)
        if not self._is_fresh:
            warpgroup.wait(b, leaving=1)
            self._empty[self._previous].arrive(when=self._releases)
        self._previous.set(self._at.stage)

    def _multiply(self, sums: list[Var], stages: list[Value], block: int, index: int, keep: Value) -> None:
        (left, right), outer = self._operands, block * warpgroup.MMA_M
        warpgroup.mma(sums, left.matrix(stages[0], outer, index), right.matrix(stages[1], 0, index), keep)


class FencedMainloop(Mainloop):
    """For stages that threads, and not only TMA, have written."""

    def _multiply_stage(self, stages: list[Value]) -> None:
        tma.fence_shared(self._b)
        super()._multiply_stage(stages)


class PromotingMainloop(Mainloop):
    """For FP8, of whose running sum the tensor cores keep only 14 bits: each short sum is added to the total in f32.

    That needs the MMAs to have ended, so it is the other consumer that keeps the tensor cores busy meanwhile.
    """

    _adds_to_sums = True

    def finish(self) -> None:
        """Every step has been waited for."""

    def _multiply_stage(self, stages: list[Value]) -> None:
        b, slices, blocks = self._b, self._stage.slices, len(self.sums.blocks)
        (scratch,) = Accumulators(b, 1, self.sums.columns).blocks
        parts = list(product(range(0, slices, _PROMOTED_SLICES), range(blocks)))
        for first, block in parts:
            warpgroup.fence(b)
            for index in range(first, min(first + _PROMOTED_SLICES, slices)):
                self._multiply(scratch, stages, block, index, self._never if index == first else self._always)
            warpgroup.commit(b)
            warpgroup.wait(b)
            if (first, block) == parts[-1]:
                self._empty[self._at.stage].arrive(when=self._releases)
            for total, part in zip(self.sums.blocks[block], scratch, strict=True):
                total.set(total + part)
