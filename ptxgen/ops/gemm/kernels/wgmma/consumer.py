"""A warpgroup that multiplies tile after tile and stores the results."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ptxgen.builder import Builder, Pointer, Value, warpgroup
from ptxgen.kernels.tiles.pipeline import Pipeline
from ptxgen.ops.gemm.kernels.parts.persistent import Persistent
from ptxgen.ops.gemm.kernels.parts.scheduler import Tile
from ptxgen.ops.gemm.kernels.wgmma.accumulators import Accumulators
from ptxgen.ops.gemm.kernels.wgmma.cluster_sum import ClusterSum
from ptxgen.ops.gemm.kernels.wgmma.config import WgmmaConfig, promotes
from ptxgen.ops.gemm.kernels.wgmma.epilogue import epilogue_of
from ptxgen.ops.gemm.kernels.wgmma.mainloop import FencedMainloop, Mainloop, PromotingMainloop
from ptxgen.ops.gemm.kernels.wgmma.resources import Resources
from ptxgen.ops.gemm.op import Gemm

# Named barriers: 0 is the block's, 1 to 3 are the epilogue's, and each consumer has one of these.
_TURN_BARRIERS = 4
_WARPS = 4


class Consumer:
    """Built in the consumers' branch, where `warp_index` counts from the first of their warps."""

    def __init__(
        self,
        b: Builder,
        op: Gemm,
        config: WgmmaConfig,
        needs: Resources,
        stages: Pointer,
        pipeline: Pipeline,
        warp_index: Value,
    ) -> None:
        self._b, self._op, self._config, self._staging = b, op, config, needs.staging
        self._number, self._leader = warp_index // _WARPS, warp_index % _WARPS == 0
        self._first_row = self._number * (config.blocks * warpgroup.MMA_M) if config.team > 1 else 0
        loop = PromotingMainloop if promotes(op) else FencedMainloop if op.gathers_rows else Mainloop
        same_k = config.splits == 1 and not (op.has_last_k or op.gathers_rows)
        self._mainloop = loop(b, config, needs.stage, stages, pipeline, self._first_row, same_k)

    def run(self, scheduler: Persistent, slots: Pointer | None, shared_sum: ClusterSum | None) -> None:
        b, config, mainloop = self._b, self._config, self._mainloop
        totals = Accumulators(b, config.blocks, shared_sum.columns) if shared_sum else mainloop.sums
        sums = totals.fragment(config.swap)
        epilogue = epilogue_of(b, self._op, config, self._staging, slots, self._number, self._leader)
        first = scheduler.first(b) + (self._number * scheduler.stride(b) if config.pingpong else 0)
        b.await_earlier_launch()

        with scheduler.pieces(b, first, every=1 + config.pingpong) as piece:
            tile = scheduler.locate(b, piece)
            mainloop.begin(tile.k_length)
            if deferred := epilogue.deferred_stores(tile):
                for store in deferred:
                    mainloop.step()
                    store()
                # Of the first search ptxas keeps only what k needs. For picked rows that is all of it.
                tile = tile if tile.gather else scheduler.locate(b, piece)
            tile = self._own_part(tile, shared_sum)
            b.comment("The tile's vectors load under the main loop")
            inputs = epilogue.prefetch(sums, tile)
            with self._turn(scheduler, piece):
                mainloop.run()
            mainloop.finish()
            if shared_sum:
                shared_sum.add(mainloop.sums, totals)
            epilogue.store(sums, tile, inputs)
        epilogue.finish()

    def _own_part(self, tile: Tile, shared_sum: ClusterSum | None) -> Tile:
        offsets = self._first_row, shared_sum.first_column() if shared_sum else 0
        down, across = offsets[::-1] if self._config.swap else offsets
        return replace(tile, row=tile.row + down, column=tile.column + across, split=None if shared_sum else tile.split)

    @contextmanager
    def _turn(self, scheduler: Persistent, piece: Value) -> Iterator[None]:
        """In ping-pong a consumer takes over the pipeline when the other has queued its last MMA."""
        if not self._config.pingpong:
            yield
            return
        b, both = self._b, 2 * warpgroup.SIZE
        stride = scheduler.stride(b)
        with b.if_(piece >= stride):
            self._mainloop.skip(scheduler.locate(b, piece - stride).k_length)
            b.barrier(self._number + _TURN_BARRIERS, both)
        yield
        with b.if_(piece + stride < scheduler.count(b)):
            b.arrive((self._number ^ 1) + _TURN_BARRIERS, both)
