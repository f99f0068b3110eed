"""Filling the pipeline with every k step of every tile."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from ptxgen.builder import Builder, Pointer, Value, tma, warp, warpgroup
from ptxgen.dtypes import s32, u16, u32
from ptxgen.kernels.tiles.operand_copy import OperandCopy
from ptxgen.kernels.tiles.pipeline import Pipeline, Position
from ptxgen.kernels.tiles.tma_copy import Origin, Sharing, TmaCopy
from ptxgen.ops.gemm.kernels.parts.persistent import Persistent
from ptxgen.ops.gemm.kernels.parts.scheduler import Tile
from ptxgen.ops.gemm.kernels.wgmma.config import WgmmaConfig
from ptxgen.ops.gemm.kernels.wgmma.resources import Stage
from ptxgen.ops.gemm.op import LAST_K, Gemm
from ptxgen.plan import ceil_div

_PREFETCHED = 32 << 10  # bytes to an SM: what memory delivers in about the time of a launch


class Producer:
    """One thread asks TMA for both operands."""

    arrivals = 1  # at a stage's full barrier
    _by_tma: tuple[int, ...] = (0, 1)  # a and b

    def __init__(
        self, b: Builder, op: Gemm, config: WgmmaConfig, stage: Stage, start: Pointer, pipeline: Pipeline
    ) -> None:
        self._b, self._config, self._stage, self._start, self._pipeline = b, config, stage, start, pipeline
        # The blocks of a cluster_tile's row need the same a, and those of a column the same b.
        sharers, last_k = config.cluster[::-1], LAST_K if op.has_last_k else None
        self._copies = {
            each: TmaCopy(b, stage.tiles[each], start + stage.offsets[each], sharers[each], last_k)
            for each in self._by_tma
        }

    def prefetch_maps(self) -> None:
        for copy in self._copies.values():
            tma.prefetch(copy.maps[0])

    def run(self, scheduler: Persistent, first_warp: Value) -> None:
        b = self._b
        with self._one_thread(first_warp):
            at, sharing, first = self._pipeline.position(), self._sharing(scheduler), scheduler.first(b)
            with scheduler.pieces(b, first) as piece:
                tile = scheduler.locate(b, piece)
                origins = self._origins(tile, sharing)
                with b.if_(piece == first):  # every block has one
                    self._prefetch(tile, origins)
                    b.await_earlier_launch()
                with self._steps(tile, at) as k:
                    self._ask_tma(origins, k, at)
            self._finish(at)

    def _prefetch(self, tile: Tile, origins: dict[int, Origin]) -> None:
        b, depth = self._b, self._config.tile[2]
        b.comment("Bring the first steps into L2 while the launch before ends")
        with self._ks(tile, tile.k_length.min(ceil_div(_PREFETCHED, self._stage.size) * depth), "prefetch") as k:
            for each, copy in self._copies.items():
                copy.prefetch(origins[each], k.to(u32))

    def _sharing(self, scheduler: Persistent) -> list[Sharing]:
        b, (rows, columns), (row, column) = self._b, self._config.cluster, scheduler.place(self._b)
        first_row = sum(1 << rows * index for index in range(columns))
        masks = b.constant(u32, first_row) << row, b.constant(u32, (1 << rows) - 1) << column * rows
        return [
            Sharing(count, part, mask.to(u16)) if count > 1 else Sharing()
            for count, part, mask in zip((columns, rows), (column, row), masks, strict=True)
        ]

    def _finish(self, at: Position) -> None:
        self._b.let_next_launch_start()
        self._pipeline.outlive_multicast_ctas(at)

    @contextmanager
    def _one_thread(self, first_warp: Value) -> Iterator[None]:
        with self._b.if_(first_warp), self._b.if_(warp.elect(self._b)):
            yield

    def _origins(self, tile: Tile, sharing: list[Sharing]) -> dict[int, Origin]:
        outers = tile.row, tile.column
        return {each: copy.origin(tile.batch, outers[each], sharing[each]) for each, copy in self._copies.items()}

    def _ks(self, tile: Tile, length: Value, name: str) -> AbstractContextManager[Value]:
        start = self._b.var(u32, tile.k_start).to(s32)
        return self._b.range(start, start + length, self._config.tile[2], name)

    @contextmanager
    def _steps(self, tile: Tile, at: Position) -> Iterator[Value]:
        """Each step's first k, once its stage is empty."""
        with self._ks(tile, tile.k_length, "load") as k:
            self._pipeline.wait_until_empty(at)
            yield k
            at.advance()

    def _ask_tma(self, origins: dict[int, Origin], k: Value, at: Position) -> None:
        full, stage = self._pipeline.full(at), at.stage * self._stage.size
        full.arrive_expecting(sum(self._stage.tiles[each].shared.size for each in self._copies))
        for each, copy in self._copies.items():
            copy.load(origins[each], k.to(u32), stage, full)


class GatheringProducer(Producer):
    """TMA cannot pick rows, so a whole warpgroup copies those of a. One of its threads asks TMA for b."""

    arrivals = 1 + warpgroup.SIZE
    _by_tma = (1,)

    def run(self, scheduler: Persistent, first_warp: Value) -> None:
        b, at, sharing = self._b, self._pipeline.position(), self._sharing(scheduler)
        b.await_earlier_launch()  # it lists the tiles
        with scheduler.pieces(b, scheduler.first(b)) as piece:
            tile = scheduler.locate(b, piece)
            self._load(tile, self._origins(tile, sharing), at, first_warp)
        b.emit("cp.async.wait_all")  # the ISA does not say what becomes of an exited thread's copies
        self._finish(at)

    def _load(self, tile: Tile, origins: dict[int, Origin], at: Position, first_warp: Value) -> None:
        b, team = self._b, (self._b.thread.x % warpgroup.SIZE, warpgroup.SIZE)
        a, start = self._stage.tiles[0], self._start + self._stage.offsets[0]
        rows = OperandCopy(b, a, start, self._config.stages, tile.batch, tile.row, tile.k_start, tile.gather, team)
        with self._steps(tile, at) as k:
            with self._one_thread(first_warp):
                self._ask_tma(origins, k, at)
            stage, left = at.stage * self._stage.size, tile.k_length - k
            with b.if_(left > a.depth):
                for piece in rows.whole_step(stage):
                    piece()
            with b.else_():
                for piece in rows.masked_step(stage, left):
                    piece()
            self._pipeline.full(at).arrive_after_copies()
            rows.advance()
