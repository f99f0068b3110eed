"""`ldmatrix` and `mma.sync`. Lane `4g + q` of a warp holds row `g`, and the `q`-th word across, of each 8-row block."""

from collections.abc import Callable, Sequence

import numpy as np

from ptxgen.dtypes import b32, f32
from ptxgen.emulator.decoding import Site, instruction
from ptxgen.emulator.instructions.convergence import WHOLE_WARP
from ptxgen.emulator.instructions.elementwise import marks_or_zeros
from ptxgen.emulator.instructions.loads import state_space
from ptxgen.emulator.lanes import WARP
from ptxgen.emulator.steps import Step
from ptxgen.emulator.tensor_core import accumulate, element_values
from ptxgen.emulator.wave import Wave
from ptxgen.plan.arrays import Array

# By shape and operand type: how many words of k each lane holds for a row.
_K_WORDS = {
    ("m16n8k16", "f16"): 2,
    ("m16n8k16", "bf16"): 2,
    ("m16n8k8", "f16"): 1,
    ("m16n8k8", "bf16"): 1,
    ("m16n8k8", "tf32"): 2,
    ("m16n8k4", "tf32"): 1,
}


@instruction("ldmatrix.sync.aligned")
def load_matrices(site: Site) -> Step:
    site.one_of("m8n8")
    count, transposed = int(site.one_of("x1", "x2", "x4")[1]), site.flag("trans")
    space = state_space(site, "shared")
    site.one_of("b16")
    results, source = site.operands(2)
    slots = [site.destination(result, 32) for result in site.vector(results, count)]
    address = site.address(source)

    def by_register(rows: Array) -> Array:
        """From [warp, matrix, row] of 16 bytes to [matrix, lane]."""
        if transposed:
            halves = rows.view(np.uint16).reshape(-1, count, 8, 8).transpose(1, 0, 3, 2)
            return np.ascontiguousarray(halves).view(np.uint32).reshape(count, -1)
        return rows.view(np.uint32).reshape(-1, count, WARP).transpose(1, 0, 2).reshape(count, -1)

    def run(wave: Wave) -> None:
        lanes = wave.active.ids if count == 4 else wave.active.ids.reshape(-1, WARP)[:, : 8 * count].ravel()
        data, marks = wave.memory.load(space, lanes, address(wave)[lanes], 16)
        marked = None if marks is None else by_register(marks)
        for index, values in enumerate(by_register(data)):
            wave.write(slots[index], wave.spread(values), None if marked is None else wave.spread(marked[index]))

    return Step(run, WHOLE_WARP)


class _Operands:
    """Fragments as matrices. One fragment feeds several MMAs, so the matrix is kept while its registers stand."""

    def __init__(self, wave: Wave) -> None:
        self._wave = wave
        self._kept: dict[object, tuple[list[Array], Array]] = {}

    def matrix(self, key: object, slots: Sequence[int], arrange: Callable[[Sequence[Array]], Array]) -> Array:
        registers = [self._wave.registers[slot] for slot in slots]
        kept = self._kept.get(key)
        if kept is None or any(old is not new for old, new in zip(kept[0], registers, strict=True)):
            kept = self._kept[key] = registers, arrange(registers)
        return kept[1]


@instruction("mma.sync.aligned")
def multiply(site: Site) -> Step:
    shape = site.one_of("m16n8k16", "m16n8k8", "m16n8k4")
    kind = site.modifiers[3] if len(site.modifiers) == 6 else ""
    if site.modifiers != ["row", "col", "f32", kind, kind, "f32"] or (shape, kind) not in _K_WORDS:
        raise site.unknown()
    site.modifiers.clear()
    words = _K_WORDS[shape, kind]
    d, a, b, c = site.operands(4)
    results = [site.destination(result, 32) for result in site.vector(d, 4)]
    a_slots = tuple(site.source(operand, b32) for operand in site.vector(a, 2 * words))
    b_slots = tuple(site.source(operand, b32) for operand in site.vector(b, words))
    c_slots = tuple(site.source(operand, f32) for operand in site.vector(c, 4))
    sources = (*a_slots, *b_slots, *c_slots)

    def a_words(registers: Sequence[Array]) -> Array:
        """[warp, row, word of k], from registers that go down the rows first."""
        return np.array(registers).reshape(words, 2, -1, 8, 4).transpose(2, 1, 3, 0, 4).reshape(-1, 16, 4 * words)

    def b_words(registers: Sequence[Array]) -> Array:
        """[warp, column, word of k]."""
        return np.array(registers).reshape(words, -1, 8, 4).transpose(1, 2, 0, 3).reshape(-1, 8, 4 * words)

    def a_matrix(registers: Sequence[Array]) -> Array:
        return element_values(a_words(registers), kind)

    def b_matrix(registers: Sequence[Array]) -> Array:
        return np.ascontiguousarray(element_values(b_words(registers), kind).transpose(0, 2, 1))

    def by_register(tile: Array) -> Array:
        """From [warp, row, column] to [row half, column parity, warp, g, q]."""
        return tile.reshape(-1, 2, 8, 4, 2).transpose(1, 4, 0, 2, 3)

    def run(wave: Wave) -> None:
        operands = wave.part(_Operands)
        products = operands.matrix((a_slots, kind), a_slots, a_matrix) @ operands.matrix(
            (kind, b_slots), b_slots, b_matrix
        )
        before = np.array([wave.registers[slot] for slot in c_slots]).view(np.float32)
        sums = accumulate(before, by_register(products)).view(np.uint32)
        marks: Sequence[Array | None] | Array = [None] * 4
        if wave.tainted(sources) is not None:
            a_marks, b_marks, c_marks = (
                [marks_or_zeros(wave, slot) for slot in slots] for slots in (a_slots, b_slots, c_slots)
            )
            spoiled = (a_words(a_marks).max(axis=2)[:, :, None] | b_words(b_marks).max(axis=2)[:, None, :]) != 0
            marks = by_register(spoiled).reshape(4, -1) | (np.array(c_marks) != 0)
        for slot, values, marked in zip(results, sums, marks, strict=True):
            wave.write(slot, values, marked)

    return Step(run, WHOLE_WARP)
