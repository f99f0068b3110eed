"""Loaders: the copies that bring one k step of a and b from global memory into a stage."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, NamedTuple

from ptxgen.builder import Builder, Mbarrier, Pointer, Value, tma, warpgroup
from ptxgen.dtypes import u16, u32
from ptxgen.kernels.tiles.operand_copy import OperandCopy
from ptxgen.kernels.tiles.tma_copy import Multicast, TmaCopy
from ptxgen.ops.gemm.kernels.parts.output_rows import in_output
from ptxgen.ops.gemm.kernels.parts.scheduler import Tile, place_in_cluster
from ptxgen.ops.gemm.kernels.wgmma.config import WgmmaConfig
from ptxgen.ops.gemm.kernels.wgmma.stage import Stage
from ptxgen.ops.gemm.op import LAST_K, Gemm
from ptxgen.plan import ceil_div

_A, _B = 0, 1
_PREFETCHED = 32 << 10  # bytes to an SM: what memory delivers in about the time of a launch


class Loads(NamedTuple):
    """The copies of one work tile. Those of a k step are given its first k and the number of its stage."""

    prefetch_to_l2: Callable[[], None]
    by_tma: Callable[[Value, Value, Mbarrier], None]  # which count their bytes at that barrier
    by_cp_async: Callable[[Value, Value], None] | None = None


class _TmaOperand(NamedTuple):
    """A tile of the stage that TMA fills."""

    copy: TmaCopy
    operand: int  # a or b
    outer: Callable[[Tile], Value]  # the row of a or column of b at which it begins


class Loader:
    """TMA loads both operands. `stages` is where the first stage begins."""

    cp_async_threads: ClassVar[int] = 0  # that copy beside TMA, and each arrive at the stage's full barrier
    _by_tma: ClassVar[tuple[int, ...]] = _A, _B

    def __init__(self, b: Builder, op: Gemm, config: WgmmaConfig, stage: Stage, stages: Pointer) -> None:
        self._b, self._config, self._stage, self._stages = b, config, stage, stages
        last_k = LAST_K if op.has_last_k else None

        def copy(operand: int) -> TmaCopy:
            # The CTAs of a cluster's row need the same a, and those of a column the same b.
            return TmaCopy(
                b, stage.tiles[operand], stages + stage.offsets[operand], config.cluster[1 - operand], last_k
            )

        outers: dict[int, Callable[[Tile], Value]] = {
            _A: lambda tile: tile.row,
            _B: lambda tile: in_output(op, tile).column,
        }
        self._operands = [_TmaOperand(copy(each), each, outers[each]) for each in self._by_tma]
        self.tma_bytes = sum(stage.tiles[each].shared.size for each in self._by_tma)

    @staticmethod
    def registers(stage: Stage) -> int:
        """The fewest with which a producer thread does not spill."""
        return 24

    def prefetch_tensor_maps(self) -> None:
        for each in self._operands:
            tma.prefetch(each.copy.maps[0])

    def loads(self, tile: Tile) -> Loads:
        b, tile_k, multicasts = self._b, self._config.tile[2], self._multicasts()
        copies = [
            (copy, copy.origin(tile.batch, outer(tile), multicasts[each])) for copy, each, outer in self._operands
        ]

        def prefetch_to_l2() -> None:
            b.comment("Bring the first k steps into L2 while the launch before ends")
            head = replace(tile, k_length=tile.k_length.min(ceil_div(_PREFETCHED, self._stage.size) * tile_k))
            with head.k_steps(b, tile_k, "prefetch") as k:
                for copy, origin in copies:
                    copy.prefetch(origin, k.to(u32))

        def by_tma(k: Value, stage: Value, full: Mbarrier) -> None:
            offset = stage * self._stage.size
            for copy, origin in copies:
                copy.load(origin, k.to(u32), offset, full)

        return Loads(prefetch_to_l2, by_tma)

    def _multicasts(self) -> list[Multicast]:
        """Of a and of b. A CTA's rank runs down the cluster's columns."""
        b, (rows, columns) = self._b, self._config.cluster
        row, column = place_in_cluster(b, self._config.cluster)
        first_row = sum(1 << rows * index for index in range(columns))
        masks = b.constant(u32, first_row) << row, b.constant(u32, (1 << rows) - 1) << column * rows
        return [
            Multicast(ctas, part, mask.to(u16)) if ctas > 1 else Multicast()
            for ctas, part, mask in zip((columns, rows), (column, row), masks, strict=True)
        ]


class GatherLoader(Loader):
    """Hopper's TMA cannot gather, so a warpgroup copies the rows of a by `cp.async`. TMA loads b."""

    cp_async_threads = warpgroup.SIZE
    _by_tma = (_B,)

    @staticmethod
    def registers(stage: Stage) -> int:
        """A thread holds an address for each of its rows."""
        return 40 + ceil_div(len(stage.tiles[_A].thread_map(warpgroup.SIZE).row_offsets), 4) * 8

    def loads(self, tile: Tile) -> Loads:
        b, loads = self._b, super().loads(tile)
        a, start = self._stage.tiles[_A], self._stages + self._stage.offsets[_A]
        team = b.thread.x % warpgroup.SIZE, warpgroup.SIZE
        rows = OperandCopy(b, a, start, self._config.stages, tile.batch, tile.row, tile.k_start, tile.gather, team)

        def by_cp_async(k: Value, stage: Value) -> None:
            offset, k_left = stage * self._stage.size, tile.k_length - k
            with b.if_(k_left > a.depth):
                for copy in rows.whole_step(offset):
                    copy()
            with b.else_():
                for copy in rows.masked_step(offset, k_left):
                    copy()
            rows.advance()

        return loads._replace(by_cp_async=by_cp_async)


def loader_of(op: Gemm) -> type[Loader]:
    return GatherLoader if op.gathers_rows else Loader
