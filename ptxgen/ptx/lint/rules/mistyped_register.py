from collections.abc import Iterator

from ptxgen.ptx import ir
from ptxgen.ptx.lint.findings import Severity
from ptxgen.ptx.lint.isa.operand_types import operand_types
from ptxgen.ptx.lint.model import KernelFacts
from ptxgen.ptx.lint.registry import Hit, rule


@rule("mistyped-register", Severity.ERROR)
def mistyped_register(kernel: KernelFacts) -> Iterator[Hit]:
    """A register's declared type does not suit the instruction.

    Sizes must agree, though ld, st and cvt take a wider register. Integers and floats do not mix, while a .b type goes
    with either. A guard is a .pred. Convert with cvt, or reinterpret the bits with a mov of a .b type.
    """
    for op in kernel.ops:
        if (guard := op.symbol(op.guard)) and guard.register_type not in (None, "pred"):
            yield Hit(op.line, f"the guard {op.guard} is .{guard.register_type}, not .pred")
        for operand, wanted in zip(op.operands, operand_types(op.opcode), strict=False):
            # Only in a load or a store is each element of a vector of the instruction's type.
            names = operand.items if isinstance(operand, ir.Vector) and op.words[0] in ("ld", "st") else (operand,)
            for name in names:
                declared = symbol.register_type if (symbol := op.symbol(name)) and "." not in str(name) else None
                if wanted and declared and not wanted.accepts(declared):
                    yield Hit(op.line, f"{name} is .{declared}, but {op.opcode} needs {wanted} there")
