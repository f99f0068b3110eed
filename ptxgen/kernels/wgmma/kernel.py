"""The `wgmma` GEMM, put together from its parts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ptxgen.builder import Builder, Pointer, Value, cluster, tma, warp, warpgroup
from ptxgen.builder.mbarrier import fence_initialization
from ptxgen.kernels.parts.direct_epilogue import DirectEpilogue
from ptxgen.kernels.parts.persistent import Persistent
from ptxgen.kernels.parts.repack import repack_launches
from ptxgen.kernels.parts.scales import Scales
from ptxgen.kernels.parts.scheduler import Tile
from ptxgen.kernels.parts.split_k import partial_sums, reduce_splits
from ptxgen.kernels.wgmma.accumulators import Accumulators
from ptxgen.kernels.wgmma.cluster_sum import ClusterSum
from ptxgen.kernels.wgmma.config import WgmmaConfig
from ptxgen.kernels.wgmma.epilogue import PanelEpilogue
from ptxgen.kernels.wgmma.mainloop import FencedMainloop, Mainloop, PromotingMainloop
from ptxgen.kernels.wgmma.producer import GatheringProducer, Producer
from ptxgen.kernels.wgmma.resources import resources
from ptxgen.kernels.wgmma.rules import check
from ptxgen.ops import Gemm
from ptxgen.plan import Launch, Plan
from ptxgen.ptx.targets import Target
from ptxgen.tiles.ring import Ring

# Named barriers: 0 is the block's, and each consumer has one of each of these.
_EPILOGUE_BARRIERS, _TURN_BARRIERS = 1, 4


def plan(op: Gemm, config: WgmmaConfig, target: Target) -> Plan:
    check(op, config, target)
    scheduler = Persistent(op, config.tile, config.band, config.cluster, config.splits, config.cluster_sum)
    launches = repack_launches(op, target, overlapped=True)
    launches.append(WgmmaKernel("gemm_wgmma", op, config, target, scheduler).launch())
    if config.has_partials:
        launches.append(reduce_splits(op, config.splits, target, overlapped=True))
    return Plan(*launches, requirements=op.requirements)


class WgmmaKernel:
    """The producer keeps a ring of stages full while the consumer warpgroups multiply and store."""

    def __init__(self, name: str, op: Gemm, config: WgmmaConfig, target: Target, scheduler: Persistent) -> None:
        self._op, self._config, self._needs = op, config, resources(op, config, target)
        b = self._b = Builder(name, target, self._needs.threads, 1, config.cluster_size)
        self._scheduler = scheduler
        self._stages = b.shared(config.stages * self._needs.stage.size, tma.SWIZZLE_PERIOD)
        staging = self._needs.staging
        self._slots = staging and b.shared(config.consumers * staging.size, tma.SWIZZLE_PERIOD)
        self._sum = ClusterSum(b, config) if config.cluster_sum else None
        self._ring = Ring(b, config.stages, config.team, config.partners)
        producer = GatheringProducer if op.picks_rows else Producer
        self._producer = producer(b, op, config, self._needs.stage, self._stages, self._ring)

    def launch(self) -> Launch:
        b, registers = self._b, self._needs.role_registers
        # Through a shuffle, so that ptxas knows it is the same for a whole warp and uses uniform registers.
        index = warp.broadcast(b.thread.x // warp.SIZE, 0)
        consumer_warps = self._config.consumers * warpgroup.SIZE // warp.SIZE
        with b.if_(index == consumer_warps), b.if_(warp.elect(b)):
            self._set_up()
        if self._config.cluster_size > 1:
            cluster.meet(b)
        else:
            b.barrier()
        b.await_earlier_launch()

        with b.if_(index >= consumer_warps):
            if registers:
                warpgroup.give_up_registers(b, registers.producer)
            with self._producer.threads(first_warp=index == consumer_warps):
                self._produce()
        with b.else_():
            if registers:
                warpgroup.take_registers(b, registers.consumer)
            self._consume(index // 4, leader=index % 4 == 0)
        return b.launch(self._scheduler.grid)

    def _set_up(self) -> None:
        self._b.comment("Set up the barriers, while the launch before may still be running")
        self._producer.prefetch_maps()
        self._ring.initialize(self._producer.arrivals)
        if self._sum:
            self._sum.initialize()
        fence_initialization(self._b)

    def _produce(self) -> None:
        b, scheduler = self._b, self._scheduler
        b.comment("Producer")
        at, sharing = self._ring.position(), self._producer.sharing(scheduler)
        with self._pieces(scheduler.first(b)) as piece:
            self._producer.load(scheduler.locate(b, piece), at, sharing)
        b.let_next_launch_start()
        self._producer.finish(at)

    def _consume(self, consumer: Value, leader: Value) -> None:
        b, op, config, scheduler = self._b, self._op, self._config, self._scheduler
        b.comment("Consumers")
        first_row = consumer * (config.blocks * warpgroup.MMA_M) if config.team > 1 else 0
        loop = PromotingMainloop if op.a_dtype.bits == 8 else FencedMainloop if op.picks_rows else Mainloop
        same_k = config.splits == 1 and not (op.has_last_k or op.picks_rows)
        mainloop = loop(b, config, self._needs.stage, self._stages, self._ring, first_row, same_k)
        totals = Accumulators(b, config.blocks, self._sum.columns) if self._sum else mainloop.sums
        sums, epilogue = totals.fragment(config.swap), self._epilogue(consumer, leader)

        first = scheduler.first(b) + (consumer * scheduler.stride(b) if config.pingpong else 0)
        with self._pieces(first, every=1 + config.pingpong) as piece:
            tile = scheduler.locate(b, piece)
            with self._turn(consumer, piece, mainloop):
                mainloop.start(tile.k_length)
            b.comment("Find the tile and load its vectors while the last MMAs run")
            # Of the first search ptxas keeps only what k needs. For picked rows that is all of it.
            tile = self._own_part(tile if tile.picks else scheduler.locate(b, piece), first_row)
            scales, biases = Scales(b, op, sums, tile), epilogue.load_biases(sums, tile)
            mainloop.finish()
            if self._sum:
                self._sum.add(mainloop.sums, totals)
            epilogue.store(scales.apply(sums), tile, biases)
        epilogue.finish()

    def _epilogue(self, consumer: Value, leader: Value) -> DirectEpilogue | PanelEpilogue:
        b, op, staging = self._b, self._op, self._needs.staging
        if self._config.has_partials:  # bias and activation need the finished sum
            return DirectEpilogue(b, partial_sums(self._config.splits), fused=None)
        if staging is None:
            return DirectEpilogue(b, op.c, fused=op)
        assert isinstance(self._slots, Pointer)
        slots = self._slots + consumer * staging.size
        return PanelEpilogue(b, op, staging, slots, consumer + _EPILOGUE_BARRIERS, leader)

    def _own_part(self, tile: Tile, first_row: Value | int) -> Tile:
        offsets = first_row, self._sum.first_column() if self._sum else 0
        down, across = offsets[::-1] if self._config.swap else offsets
        return replace(tile, row=tile.row + down, column=tile.column + across, split=None if self._sum else tile.split)

    @contextmanager
    def _pieces(self, first: Value, every: int = 1) -> Iterator[Value]:
        b, scheduler = self._b, self._scheduler
        if scheduler.one_each:
            yield first
            return
        with b.range(first, scheduler.count(b), scheduler.stride(b) * every, name="tiles") as piece:
            yield piece

    @contextmanager
    def _turn(self, consumer: Value, piece: Value, mainloop: Mainloop) -> Iterator[None]:
        """In ping-pong a consumer takes over the ring when the other has queued its last MMA."""
        if not self._config.pingpong:
            yield
            return
        b, scheduler, both = self._b, self._scheduler, 2 * warpgroup.SIZE
        stride = scheduler.stride(b)
        with b.if_(piece >= stride):
            mainloop.skip(scheduler.locate(b, piece - stride).k_length)
            b.barrier(consumer + _TURN_BARRIERS, both)
        yield
        with b.if_(piece + stride < scheduler.count(b)):
            b.arrive((consumer ^ 1) + _TURN_BARRIERS, both)
