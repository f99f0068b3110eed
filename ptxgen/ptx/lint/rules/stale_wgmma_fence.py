from collections.abc import Iterator

from ptxgen.ptx.lint.findings import Severity
from ptxgen.ptx.lint.model import KernelFacts
from ptxgen.ptx.lint.model.asynchrony import MULTIPLIES
from ptxgen.ptx.lint.model.flow import Block
from ptxgen.ptx.lint.model.names import Op, Symbol
from ptxgen.ptx.lint.registry import Hit, rule

_TRACKED = 64  # sets of accumulators in one kernel; a bound keeps the time linear


@rule("stale-wgmma-fence", Severity.WARNING)
def stale_wgmma_fence(kernel: KernelFacts) -> Iterator[Hit]:
    """Accumulators are changed after the last `wgmma.fence`, and then given to a `wgmma.mma_async`.

    Rescaling them inside a loop needs a fence in each turn. A mov does not count, since compilers leave copies there
    that ptxas removes.
    """
    multiplies = set(kernel.ops_where(MULTIPLIES.issues))
    if not multiplies:
        return
    fences = kernel.may_execute("wgmma.fence")
    bits: dict[Symbol, int] = {}  # a bit for each set of accumulators
    sets = dict.fromkeys(tuple(op.written()) for op in kernel.ops if op in multiplies)
    for index, accumulators in enumerate(list(sets)[:_TRACKED]):
        for symbol in accumulators:
            bits.setdefault(symbol, 1 << index)

    def touched(op: Op) -> int:
        return sum({bits.get(symbol, 0) for symbol in op.written()})

    def after(op: Op, changed: int) -> int:
        return 0 if op in fences else changed if op in multiplies or op.words[0] == "mov" else changed | touched(op)

    def leaving(block: Block, _: bool | None, changed: int) -> int:
        for op in block.ops:
            changed = after(op, changed)
        return changed

    for block, changed in kernel.flow.forward(0, leaving).items():
        for op in block.ops:
            if op in multiplies and changed & touched(op):
                yield Hit(op.line, "its accumulators were changed with no wgmma.fence since")
                changed &= ~touched(op)
            changed = after(op, changed)
