"""Since sm_70, lanes can meet in a shuffle, a vote or a warp barrier from different instructions of one kind.

So each such instruction copies its operands to registers that all of its kind share, meets there, and copies back.
"""

from collections.abc import Callable, Sequence

from ptxgen.dtypes import DType
from ptxgen.emulator.decoding import Site
from ptxgen.emulator.steps import Step
from ptxgen.emulator.wave import Wave
from ptxgen.ptx import ir


class _Staged(Site):
    def __init__(self, site: Site) -> None:
        vars(self).update(vars(site))
        self.incoming: list[tuple[int, int]] = []
        self.outgoing: list[tuple[int, int]] = []

    def source(self, operand: ir.Operand, dtype: DType, or_wider: bool = False) -> int:
        shared = self.file.slot((self.instruction.opcode, "in", len(self.incoming)), dtype.bits)
        self.incoming.append((shared, super().source(operand, dtype)))
        return shared

    def destination(self, operand: ir.Operand, bits: int, or_wider: bool = False) -> int:
        shared = self.file.slot((self.instruction.opcode, "out", len(self.outgoing)), bits)
        self.outgoing.append((super().destination(operand, bits), shared))
        return shared


def _copy(wave: Wave, moves: Sequence[tuple[int, int]]) -> None:
    for to, source in moves:
        wave.write(to, wave.registers[source], wave.taint(source))


def exchange(decoder: Callable[[Site], Step]) -> Callable[[Site], list[Step]]:
    def decode(site: Site) -> list[Step]:
        staged = _Staged(site)
        step = decoder(staged)
        step.meets = site.instruction.opcode, any(str(each).startswith("!") for each in site.instruction.operands)

        def hand_in(wave: Wave) -> None:
            _copy(wave, staged.incoming)
            if staged.outgoing:
                wave.note_effect(wave.active.ids)

        return [Step(hand_in), step, Step(lambda wave: _copy(wave, staged.outgoing))]

    return decode
