"""Split-K inside a cluster: each block sends its sums to the blocks that finish them."""

from ptxgen.builder import Builder, Mbarrier, Value, cluster, warpgroup
from ptxgen.dtypes import f32
from ptxgen.ops.gemm.kernels.wgmma.accumulators import GROUP, Accumulators
from ptxgen.ops.gemm.kernels.wgmma.config import WgmmaConfig
from ptxgen.ops.gemm.kernels.wgmma.resources import inbox_size

_VECTOR = GROUP * f32.size


class ClusterSum:
    """The first `owners` blocks each finish a part of the instruction's columns. They add in the order of the ranks.

    A thread's sums go to the same thread of the owner, so the inbox is [sender, group of sums, thread].
    """

    def __init__(self, b: Builder, config: WgmmaConfig) -> None:
        self._b, self._config, self._size = b, config, inbox_size(config)
        self._inbox, self._arrived = b.shared(self._size), Mbarrier.allocate(b)
        self.columns = config.sides[1] // config.owners

    def initialize(self) -> None:
        self._arrived.initialize(1)
        self._arrived.arrive_expecting(self._size)

    def first_column(self) -> Value:
        return cluster.rank(self._b) * self.columns

    def add(self, sums: Accumulators, totals: Accumulators) -> None:
        """A block that owns nothing exits here."""
        b, config = self._b, self._config
        pitch, share = config.consumers * warpgroup.SIZE * _VECTOR, self._size // config.splits
        groups = [(block, at) for block in range(config.blocks) for at in range(0, self.columns // 2, GROUP)]
        own = self._inbox + b.thread.x * _VECTOR

        b.comment("Send the sums to their owners")
        outgoing = own + cluster.rank(b) * share
        for owner in range(config.owners):
            destination, arrival = (
                cluster.in_block(outgoing, owner),
                Mbarrier(cluster.in_block(self._arrived.place, owner)),
            )
            for slot, (block, at) in enumerate(groups):
                values = sums.blocks[block][owner * self.columns // 2 + at :][:GROUP]
                cluster.send(destination + slot * pitch, values, arrival)
        if config.owners < config.splits:
            with b.if_(cluster.rank(b) >= config.owners):
                # The ISA does not say that stores in flight outlive their block. The owners' exit ends this wait.
                cluster.meet(b)
                b.exit()

        b.comment("Add what has come")
        self._arrived.wait(0, from_cluster=True)
        for slot, (block, at) in enumerate(groups):
            parts = [(own + sender * share + slot * pitch).load_vector(f32, GROUP) for sender in range(config.splits)]
            for total, (first, *others) in zip(
                totals.blocks[block][at : at + GROUP], zip(*parts, strict=True), strict=True
            ):
                total.set(sum(others, first))
