"""Split-K inside a cluster: each CTA sends its accumulators to the CTAs that finish them."""

from dataclasses import replace

from ptxgen.builder import Builder, Mbarrier, Var, cluster, warpgroup
from ptxgen.dtypes import f32
from ptxgen.ops.gemm.kernels.parts.scheduler import Tile
from ptxgen.ops.gemm.kernels.wgmma.accumulators import GROUP, Accumulators
from ptxgen.ops.gemm.kernels.wgmma.config import WgmmaConfig
from ptxgen.ops.gemm.kernels.wgmma.resources import inbox_size

_VECTOR = GROUP * f32.size


class ClusterSum:
    """The first `owners` CTAs each finish a part of the instruction's columns. They add in the order of the ranks.

    A thread's accumulators go to the same thread of the owner, so the inbox is [sender, group of four, thread].
    """

    def __init__(self, b: Builder, config: WgmmaConfig, halves: int) -> None:
        self._b, self._config, self._size = b, config, inbox_size(config)
        self._inbox, self._arrived = b.shared(self._size), Mbarrier.allocate(b)
        self._columns = config.sides[1] // config.owners
        self._halves = 1 if config.swap else halves  # among the instruction's columns
        self.totals = Accumulators(b, config.blocks, self._columns)

    def initialize(self) -> None:
        self._arrived.initialize(1)
        self._arrived.arrive_expecting(self._size)

    def own_columns(self, tile: Tile) -> Tile:
        """From where this CTA's `totals` begin. They cover all of k, so the tile is no longer a split."""
        first, whole = cluster.rank(self._b) * self._columns, replace(tile, split=None)
        return whole.moved(first, 0) if self._config.swap else whole.moved(0, first)

    def reduce(self, partial: Accumulators) -> None:
        """Leave the sum over the cluster in `totals`. A CTA that owns nothing exits here."""
        b, config = self._b, self._config
        pitch, share = config.consumers * warpgroup.SIZE * _VECTOR, self._size // config.splits
        groups = [(block, at) for block in range(config.blocks) for at in range(0, self._columns // 2, GROUP)]
        own = self._inbox + b.thread.x * _VECTOR

        b.comment("Send the accumulators to their owners")
        outgoing = own + cluster.rank(b) * share
        for owner in range(config.owners):
            destination, arrival = (
                cluster.in_block(outgoing, owner),
                Mbarrier(cluster.in_block(self._arrived.place, owner)),
            )
            owned = [self._owned(block, owner) for block in partial.blocks]
            for slot, (block, at) in enumerate(groups):
                values = owned[block][at : at + GROUP]
                cluster.send(destination + slot * pitch, values, arrival)
        if config.owners < config.splits:
            with b.if_(cluster.rank(b) >= config.owners):
                # The ISA does not say that stores in flight outlive their CTA. The owners' exit ends this wait.
                cluster.meet(b)
                b.exit()

        b.comment("Add what has come")
        self._arrived.wait(0, from_cluster=True)
        for slot, (block, at) in enumerate(groups):
            parts = [(own + sender * share + slot * pitch).load_vector(f32, GROUP) for sender in range(config.splits)]
            for total, (first, *others) in zip(
                self.totals.blocks[block][at : at + GROUP], zip(*parts, strict=True), strict=True
            ):
                total.set(sum(others, first))

    def _owned(self, block: list[Var], owner: int) -> list[Var]:
        """In a gated GEMM an owner gets the same columns of the gate and of the up projection."""
        count = self._columns // 2 // self._halves
        firsts = range(owner * count, len(block), len(block) // self._halves)
        return [each for first in firsts for each in block[first : first + count]]
