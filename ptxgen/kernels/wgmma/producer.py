"""Filling the ring: one thread asks TMA for every k step of every tile."""

from ptxgen.builder import Builder, Pointer, tma
from ptxgen.dtypes import s32, u16, u32
from ptxgen.kernels.parts.persistent import Persistent
from ptxgen.kernels.parts.scheduler import Tile
from ptxgen.kernels.wgmma.config import WgmmaConfig
from ptxgen.kernels.wgmma.resources import Stage
from ptxgen.ops.gemm import LAST_K, Gemm
from ptxgen.tiles.ring import Position, Ring
from ptxgen.tiles.tma_copy import Sharing, TmaCopy


class Producer:
    def __init__(self, b: Builder, op: Gemm, config: WgmmaConfig, stage: Stage, start: Pointer, ring: Ring) -> None:
        self._b, self._config, self._stage, self._ring = b, config, stage, ring
        # The blocks of a patch's row need the same a, and those of a column the same b.
        self._copies = [
            TmaCopy(b, tile, start + offset, sharers, LAST_K if op.has_last_k else None)
            for tile, offset, sharers in zip(stage.tiles, stage.offsets, config.cluster[::-1], strict=True)
        ]

    def prefetch_maps(self) -> None:
        for copy in self._copies:
            tma.prefetch(copy.maps[0])

    def sharing(self, scheduler: Persistent) -> list[Sharing]:
        b, (rows, columns), (row, column) = self._b, self._config.cluster, scheduler.place(self._b)
        first_row = sum(1 << rows * index for index in range(columns))
        masks = b.constant(u32, first_row) << row, b.constant(u32, (1 << rows) - 1) << column * rows
        return [
            Sharing(count, part, mask.to(u16)) if count > 1 else Sharing()
            for count, part, mask in zip((columns, rows), (column, row), masks, strict=True)
        ]

    def load(self, tile: Tile, at: Position, sharing: list[Sharing]) -> None:
        b, ring = self._b, self._ring
        origins = [
            copy.origin(tile.batch, outer) for copy, outer in zip(self._copies, (tile.row, tile.column), strict=True)
        ]
        start = b.var(u32, tile.k_start).to(s32)
        with b.range(start, start + tile.k_length, self._config.tile[2], name="load") as k:
            ring.wait_until_empty(at)
            full, stage = ring.full(at), at.stage * self._stage.size
            full.arrive_expecting(sum(each.shared.size for each in self._stage.tiles))
            for copy, origin, shared in zip(self._copies, origins, sharing, strict=True):
                copy.load(origin, k.to(u32), stage, full, shared)
            at.advance()
