from collections.abc import Iterator

from ptxgen.errors import mistyped
from ptxgen.ptx.lint.findings import Severity
from ptxgen.ptx.lint.isa.vocabulary import KNOWN_UP_TO, MNEMONICS
from ptxgen.ptx.lint.model import KernelFacts
from ptxgen.ptx.lint.registry import Hit, rule


@rule("unknown-instruction", Severity.ERROR)
def unknown_instruction(kernel: KernelFacts) -> Iterator[Hit]:
    """PTX has no instruction of this name.

    Only the part before the first dot is checked; ptxas checks the modifiers. Files of a `.version` above 9.0 are left
    to ptxas altogether.
    """
    if kernel.module.version > KNOWN_UP_TO:
        return
    for ops in kernel.by_opcode.values():
        if (name := ops[0].words[0]) not in MNEMONICS:
            hint = f"; did you mean '{near}'?" if (near := mistyped(name[:40], MNEMONICS)) else ""
            yield from (Hit(op.line, f"there is no instruction '{name}'{hint}") for op in ops)
