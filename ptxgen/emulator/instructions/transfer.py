"""Between registers and rows of bytes, a row to each active lane. Taint travel bit for bit."""

from collections.abc import Sequence

import numpy as np

from ptxgen.dtypes import DType
from ptxgen.emulator.decoding import Site
from ptxgen.emulator.instructions.elementwise import taint_or_zeros
from ptxgen.emulator.wave import Wave
from ptxgen.plan.arrays import Array
from ptxgen.ptx import ir


class Gather:
    """Reads operands side by side. A register that is wider than the type gives its low bits."""

    def __init__(self, site: Site, operands: Sequence[ir.Operand], dtype: DType) -> None:
        self._slots = [site.source(operand, dtype, or_wider=True) for operand in operands]
        self._element = np.dtype(f"u{dtype.size}")

    def __call__(self, wave: Wave) -> tuple[Array, Array | None]:
        data = self._rows(wave, [wave.registers[slot] for slot in self._slots])
        if wave.tainted(self._slots) is None:
            return data, None
        return data, self._rows(wave, [taint_or_zeros(wave, slot) for slot in self._slots])

    def _rows(self, wave: Wave, columns: Sequence[Array]) -> Array:
        rows = np.empty((wave.geometry.size, len(columns)), self._element)
        for index, column in enumerate(columns):
            rows[:, index] = column
        return wave.active.pick(rows).view(np.uint8)


class Scatter:
    """Fills registers from rows. One that is wider than the type is extended, by sign for a signed type."""

    def __init__(self, site: Site, operands: Sequence[ir.Operand], dtype: DType) -> None:
        slots = [site.destination(operand, dtype.bits, or_wider=True) for operand in operands]
        self._slots = [(slot, site.file.slots[slot].storage) for slot in slots]
        self._element = np.dtype(f"{'i' if dtype.kind == 'signed' else 'u'}{dtype.size}")

    def __call__(self, wave: Wave, data: Array, taint: Array | None) -> None:
        values = wave.spread(data.view(self._element))
        tainted = None if taint is None else wave.spread(taint.view(self._element))
        for index, (slot, storage) in enumerate(self._slots):
            own = tainted[:, index].astype(storage) if tainted is not None and tainted[:, index].any() else None
            wave.write(slot, values[:, index].astype(storage), own)
