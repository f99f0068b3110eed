from collections.abc import Iterator

from ptxgen.ptx.lint.findings import Severity
from ptxgen.ptx.lint.model import KernelFacts
from ptxgen.ptx.lint.registry import Hit, rule


@rule("undeclared-label", Severity.ERROR)
def undeclared_label(kernel: KernelFacts) -> Iterator[Hit]:
    """A branch names a label that is not there.

    A label belongs to its function, and one inside braces cannot be reached from outside them.
    """
    for op in kernel.ops_where(lambda op: op.is_a("bra", "brx")):
        if not op.operands or not isinstance(name := op.operands[-1], str):
            continue
        label = op.symbol(name)
        if label is None or label.position is None:
            yield Hit(op.line, f"there is no label {name} in scope")
        elif None in label.targets:
            yield Hit(op.line, f"{name} lists a label that is not in scope")
