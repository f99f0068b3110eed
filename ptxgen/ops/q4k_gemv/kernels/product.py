"""What differs between the Q4_K families: how x lies in shared memory, and how a block multiplies it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from ptxgen.builder import Builder, Pointer, Value, Var, warp
from ptxgen.dtypes import DType
from ptxgen.ops.q4k_gemv.kernels.blocks import Quarter, scale_selector
from ptxgen.ops.q4k_gemv.kernels.config import Q4kConfig
from ptxgen.ops.q4k_gemv.op import Q4kGemv
from ptxgen.ptx.targets import Target


class Product(ABC):
    columns: ClassVar[tuple[int, ...]]  # the rows of x that it can take at a time
    cached: ClassVar[DType]  # x in shared memory
    record: ClassVar[int]  # the bytes there of one block of one row

    def __init__(self, b: Builder, op: Q4kGemv, config: Q4kConfig) -> None:
        self.b, self.op, self.config = b, op, config
        self.lane = b.thread.x % warp.SIZE
        self.warp = warp.broadcast(b.thread.x // warp.SIZE, 0)  # so that ptxas knows that the lanes agree
        self.down, self.across = self.warp // config.warps[1], self.warp % config.warps[1]
        self.row, self.t = self.lane // 4, self.lane % 4
        self.selector = scale_selector(b, self.t)
        self.cache = b.shared(self.cache_bytes(config))

    @staticmethod
    @abstractmethod
    def check_op(op: Q4kGemv, target: Target) -> None: ...

    @staticmethod
    @abstractmethod
    def cache_bytes(config: Q4kConfig) -> int: ...

    @staticmethod
    @abstractmethod
    def sums(columns: int) -> int:
        """A lane's running sums for one strip."""

    @staticmethod
    @abstractmethod
    def results(columns: int) -> int:
        """What `finish` leaves of them."""

    @staticmethod
    @abstractmethod
    def registers(columns: int, strips: int) -> int:
        """Enough that ptxas does not spill, from what 13.0 took over the search space."""

    @staticmethod
    @abstractmethod
    def instructions(columns: int, strips: int) -> int:
        """Of one turn of the inner loop, roughly."""

    @staticmethod
    @abstractmethod
    def mmas(columns: int) -> int:
        """For one strip."""

    @abstractmethod
    def fill(self, rows: Sequence[Pointer], blocks: Value) -> None:
        """Cache this many blocks' worth of each row of x. A barrier must follow."""

    @abstractmethod
    def first_read(self) -> Pointer:
        """Where this lane starts reading the cache's first block."""

    @abstractmethod
    def multiply(self, quarters: Sequence[Quarter], x: Pointer, sums: Sequence[Sequence[Var]]) -> None:
        """Add to each strip's sums its product with the block of the cache that this lane starts reading at `x`."""

    @abstractmethod
    def finish(self, sums: Sequence[Var]) -> list[Value]:
        """The warp's totals for this lane's row of a strip."""

    @abstractmethod
    def column(self, result: Value) -> Value:
        """The row of x that this lane's result of that index belongs to. It may lie past the tile."""
