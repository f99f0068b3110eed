"""The `wgmma` GEMM, put together from its parts."""

from ptxgen.builder import Builder, cluster, tma, warp, warpgroup
from ptxgen.builder.mbarrier import fence_initialization
from ptxgen.kernels.tiles.pipeline import Pipeline
from ptxgen.ops.gemm.kernels.parts.persistent import Persistent
from ptxgen.ops.gemm.kernels.parts.repack import repack_launches
from ptxgen.ops.gemm.kernels.parts.split_k import reduce_splits
from ptxgen.ops.gemm.kernels.wgmma.cluster_sum import ClusterSum
from ptxgen.ops.gemm.kernels.wgmma.config import WgmmaConfig
from ptxgen.ops.gemm.kernels.wgmma.consumer import Consumer
from ptxgen.ops.gemm.kernels.wgmma.producer import GatheringProducer, Producer
from ptxgen.ops.gemm.kernels.wgmma.resources import resources
from ptxgen.ops.gemm.kernels.wgmma.rules import check, ends_on_whole_atoms
from ptxgen.ops.gemm.op import Gemm
from ptxgen.plan import Launch, Plan
from ptxgen.ptx.targets import Target


def plan(op: Gemm, config: WgmmaConfig, target: Target) -> Plan:
    check(op, config, target)
    scheduler = Persistent(op, config.tile, config.band, config.cluster, config.splits, config.cluster_sum)
    launches = repack_launches(op, target, overlapped=True)
    launches.append(WgmmaKernel("gemm_wgmma", op, config, target, scheduler).launch())
    if config.has_partials:
        launches.append(reduce_splits(op, config.splits, target, overlapped=True))
    return Plan(*launches, requirements=op.requirements)


def code_paths(op: Gemm, config: WgmmaConfig, target: Target) -> list[str]:
    needs = resources(op, config, target)
    staging = needs.staging
    taken = {
        "scratch split-K": config.has_partials,
        "partial swizzle atom": not ends_on_whole_atoms(op, config),
        "setmaxnreg": needs.role_registers is not None,
        "overlapped epilogue": staging and staging.postponed,
        "TMA store": staging and staging.by_tma,
        "staged store without TMA": staging and not staging.by_tma,
        "direct store": not staging and not config.has_partials,
        "swapped cluster sum": config.swap and config.cluster_sum,
        "ping-pong with multicast": config.pingpong and config.multicast_ctas > 1,
    }
    return [path for path, is_taken in taken.items() if is_taken]


class WgmmaKernel:
    """The producer keeps a pipeline of stages full while the consumer warpgroups multiply and store."""

    def __init__(self, name: str, op: Gemm, config: WgmmaConfig, target: Target, scheduler: Persistent) -> None:
        self._op, self._config, self._needs = op, config, resources(op, config, target)
        b = self._b = Builder(name, target, self._needs.threads, 1, config.cluster_size)
        self._scheduler = scheduler
        self._stages = b.shared(config.stages * self._needs.stage.size, tma.SWIZZLE_PERIOD)
        staging = self._needs.staging
        self._slots = b.shared(config.consumers * staging.size, tma.SWIZZLE_PERIOD) if staging else None
        self._sum = ClusterSum(b, config) if config.cluster_sum else None
        self._pipeline = Pipeline(b, config.stages, config.team, config.multicast_ctas)
        producer = GatheringProducer if op.gathers_rows else Producer
        self._producer = producer(b, op, config, self._needs.stage, self._stages, self._pipeline)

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

        with b.if_(index >= consumer_warps):
            b.comment("Producer")
            if registers:
                warpgroup.give_up_registers(b, registers.producer)
            self._producer.run(self._scheduler, first_warp=index == consumer_warps)
        with b.else_():
            b.comment("Consumers")
            if registers:
                warpgroup.take_registers(b, registers.consumer)
            consumer = Consumer(b, self._op, self._config, self._needs, self._stages, self._pipeline, index)
            consumer.run(self._scheduler, self._slots, self._sum)
        return b.launch(self._scheduler.grid)

    def _set_up(self) -> None:
        self._b.comment("Set up the barriers, while the launch before may still be running")
        self._producer.prefetch_maps()
        self._pipeline.initialize(self._producer.arrivals)
        if self._sum:
            self._sum.initialize()
        fence_initialization(self._b)
