"""A pipeline of shared-memory stages that a producer fills and consumers drain, each at its own pace."""

from ptxgen.builder import Builder, Mbarrier, Value, cluster
from ptxgen.dtypes import u32


class Position:
    """A stage, and the parity of the trips made round the pipeline. It carries over from one tile to the next."""

    def __init__(self, b: Builder, stages: int) -> None:
        self._b, self._stages = b, stages
        self.stage, self.parity = b.var(u32, 0), b.var(u32, 0)

    def advance(self) -> None:
        following = self.stage + 1
        wraps = following == self._stages
        self.parity.set(self._b.select(wraps, self.parity ^ 1, self.parity))
        self.stage.set(self._b.select(wraps, 0, following))

    def skip(self, steps: Value) -> None:
        ahead = self.stage + steps
        trips = ahead // self._stages
        self.parity.set((self.parity + trips) & 1)
        self.stage.set(ahead - trips * self._stages)


class Pipeline:
    """Each stage has a barrier that says it is full, and one that says it is empty.

    `multicast_ctas` CTAs fill each other's stages, so a stage is empty once all of them have read theirs.
    """

    def __init__(self, b: Builder, stages: int, readers: int, multicast_ctas: int = 1) -> None:
        self._b, self._stages, self._readers, self._multicast_ctas = b, stages, readers, multicast_ctas
        self._full, self._empty = Mbarrier.allocate(b, stages), Mbarrier.allocate(b, stages)

    def initialize(self, writers: int = 1) -> None:
        for stage in range(self._stages):
            self._full[stage].initialize(writers)
            self._empty[stage].initialize(self._readers * self._multicast_ctas)

    def position(self) -> Position:
        return Position(self._b, self._stages)

    def full(self, at: Position) -> Mbarrier:
        return self._full[at.stage]

    def wait_until_empty(self, at: Position) -> None:
        self._empty[at.stage].wait(at.parity ^ 1)

    def wait_until_full(self, at: Position) -> None:
        self.full(at).wait(at.parity)

    def releases(self, thread: Value) -> tuple[Mbarrier, Value]:
        """The empty barriers at which a reader's `thread` arrives, and whether it does: one thread for each block."""
        if self._multicast_ctas == 1:
            return self._empty, thread == 0
        return Mbarrier(
            cluster.in_block(self._empty.place, thread % self._multicast_ctas)
        ), thread < self._multicast_ctas

    def outlive_multicast_ctas(self, at: Position) -> None:
        """The producer's last act: a block must not exit while another can still arrive at its barriers."""
        if self._multicast_ctas > 1:
            with self._b.range(self._stages, name="drain"):
                self.wait_until_empty(at)
                at.advance()
