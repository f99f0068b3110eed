from collections.abc import Iterator

from ptxgen.ptx.lint.findings import Severity
from ptxgen.ptx.lint.isa.vocabulary import KNOWN_UP_TO, is_predefined
from ptxgen.ptx.lint.model import KernelFacts
from ptxgen.ptx.lint.registry import Hit, rule


@rule("undeclared-register", Severity.ERROR)
def undeclared_register(kernel: KernelFacts) -> Iterator[Hit]:
    """A register, variable or function is used where it is not declared.

    `.reg .b32 %r<4>` declares %r0 to %r3, and a declaration inside braces ends with them.
    """
    for op in kernel.ops:
        label = op.operands[-1] if op.words[0] in ("bra", "brx") and op.operands else None
        for name, symbol in op.symbols.items():
            if symbol or name == label or is_predefined(name):
                continue
            # A later PTX may have more special registers, which only mov reads.
            if kernel.module.version > KNOWN_UP_TO and op.words[0] == "mov" and not name[-1].isdigit():
                continue
            yield Hit(op.line, f"{name} is not declared")
