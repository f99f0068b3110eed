"""Writing a warpgroup's results into a panel of shared memory, with no bank conflicts."""

from dataclasses import replace

from ptxgen.builder import Builder, Pointer, Value, warp, warpgroup
from ptxgen.kernels.tiles.shared_tile import Offset, SharedTile
from ptxgen.plan.tensor import WIDEST_ACCESS

_STEP = warpgroup.MMA_N_STEP
Results = dict[Offset, list[Value]]  # a thread's runs of two, ready to store, by their offsets in the panel


class PanelWriter:
    """For panels of one row of banks or less, in the slots from `start` on. A thread needs one address for them all."""

    def __init__(self, b: Builder, panel: SharedTile, start: Pointer) -> None:
        self._b, self.panel = b, panel
        thread = b.thread.x % warpgroup.SIZE
        top, lane = thread // warp.SIZE * warp.MMA_M, thread % warp.SIZE
        self._half, self._crossed = panel.columns // 2, None
        if panel.element_size == 2:
            row, column = top + lane % warp.MMA_M, lane // warp.MMA_M * _STEP % panel.columns
        else:
            row, column = top + lane // 4, lane % 4 * 2
            if panel.unit == WIDEST_ACCESS and panel.columns > _STEP:
                # TMA's swizzle gives two rows the same 32 bytes of banks, so one of them starts in the other half.
                self._crossed = (row & 16 // self._half) != 0
                column += b.select(self._crossed, self._half, 0, column.dtype)
        self._own = start + panel.offset(row, column)

    def write(self, slot: int, results: Results) -> None:
        """`slot` is the panel's distance from `start` in bytes."""
        if self.panel.element_size == 2:
            span = min(self.panel.columns, 2 * _STEP)
            for left in range(0, self.panel.columns, span):
                words = [results[down, left + across][0] for across in range(0, span, _STEP) for down in (0, _STEP)]
                warp.store_matrices(self._place(0, left) + slot, words)
            return
        for (down, across), run in results.items():
            if self._crossed is not None:
                pairs = zip(results[down, across ^ self._half], run, strict=True)
                run = [self._b.select(self._crossed, other, own) for other, own in pairs]
            (self._place(down, across) + slot).store(*run)

    def _place(self, down: int, across: int) -> Pointer:
        """A swizzle is an XOR, so a step along the row is one too."""
        moved = self._own.base ^ across * self.panel.element_size if across else self._own.base
        return replace(self._own, base=moved) + self.panel.offset(down, 0)
