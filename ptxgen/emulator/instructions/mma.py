"""`mma.sync`, and the product that `wmma.mma` shares with it."""

import re
from collections.abc import Sequence

import numpy as np

from ptxgen.dtypes import b32
from ptxgen.emulator.decoding import Site, instruction
from ptxgen.emulator.instructions.convergence import WHOLE_WARP
from ptxgen.emulator.instructions.elementwise import taint_or_zeros
from ptxgen.emulator.instructions.tensor_core import (
    ELEMENT_SIZES,
    Accumulators,
    can_multiply,
    element_values,
    fragment_words,
)
from ptxgen.emulator.steps import Step
from ptxgen.emulator.wave import Wave
from ptxgen.plan.arrays import Array


class _Operands:
    """Fragments as matrices. One fragment feeds several MMAs, so the matrix is kept while its registers stand."""

    def __init__(self, wave: Wave) -> None:
        self._wave = wave
        self._kept: dict[object, tuple[list[Array], Array]] = {}

    def matrix(self, slots: tuple[int, ...], rows: int, kind: str, k_first: bool) -> Array:
        key, registers = (slots, rows, kind, k_first), [self._wave.registers[slot] for slot in slots]
        kept = self._kept.get(key)
        if kept is None or any(old is not new for old, new in zip(kept[0], registers, strict=True)):
            values = element_values(fragment_words(registers, rows), kind)
            kept = self._kept[key] = registers, np.ascontiguousarray(values.transpose(0, 2, 1)) if k_first else values
        return kept[1]


def warp_product(
    m: int, n: int, a: Sequence[int], a_kind: str, b: Sequence[int], b_kind: str, accumulators: Accumulators
) -> Step:
    a_slots, b_slots = tuple(a), tuple(b)

    def run(wave: Wave) -> None:
        operands = wave.part(_Operands)
        left, right = operands.matrix(a_slots, m, a_kind, False), operands.matrix(b_slots, n, b_kind, True)
        # BLAS rounds differently by shape, so a wider tile is cut into the pieces that mma.sync takes.
        pieces = [left @ np.ascontiguousarray(right[:, :, first : first + 8]) for first in range(0, n, 8)]
        spoiled = None
        if wave.tainted(a_slots + b_slots) is not None:
            rows, columns = (
                fragment_words([taint_or_zeros(wave, slot) for slot in slots], extent).max(axis=2) != 0
                for slots, extent in ((a_slots, m), (b_slots, n))
            )
            spoiled = rows[:, :, None] | columns[:, None, :]
        accumulators.add(wave, pieces[0] if n == 8 else np.concatenate(pieces, axis=2), spoiled)

    return Step(run, WHOLE_WARP)


@instruction("mma.sync.aligned")
def multiply(site: Site) -> Step:
    saturates = site.flag("satfinite")
    form = re.fullmatch(r"m(8|16)n8k(\d+)\.row\.col\.(\w+)\.(\w+)\.(\w+)\.\3", ".".join(site.modifiers))
    if form is None or not can_multiply(*form.group(3, 4, 5)):
        raise site.unknown()
    m, (sum_kind, a_kind, b_kind) = int(form[1]), form.group(3, 4, 5)
    words = int(form[2]) * ELEMENT_SIZES[a_kind] / 16
    if words not in (1, 2) or (m == 8 and (sum_kind, words) != ("s32", 1)):
        raise site.unknown()
    site.modifiers.clear()
    d, a, b, c = site.operands(4)
    a_slots = [site.source(each, b32) for each in site.vector(a, m // 8 * int(words))]
    b_slots = [site.source(each, b32) for each in site.vector(b, int(words))]
    return warp_product(m, 8, a_slots, a_kind, b_slots, b_kind, Accumulators(site, sum_kind, d, c, m // 8, saturates))
