import math
from collections.abc import Iterator

from ptxgen.ptx.lint.findings import Severity
from ptxgen.ptx.lint.model import KernelFacts
from ptxgen.ptx.lint.model.barriers import as_barrier
from ptxgen.ptx.lint.model.predicates import WARP
from ptxgen.ptx.lint.model.threads import block_shape
from ptxgen.ptx.lint.registry import Hit, rule
from ptxgen.ptx.targets import MAX_THREADS

_BARRIERS = 16


@rule("invalid-barrier", Severity.ERROR)
def invalid_barrier(kernel: KernelFacts) -> Iterator[Hit]:
    """A barrier's number or thread count is impossible.

    Barriers are numbered 0 to 15. A count is a multiple of 32, and one above the block's size waits for ever.
    """
    shape = block_shape(kernel.function, "reqntid") or block_shape(kernel.function, "maxntid") or (MAX_THREADS,)
    most = -(-math.prod(shape) // WARP) * WARP
    for op in kernel.ops_where(lambda op: op.is_a("bar", "barrier")):
        number, count = as_barrier(op) or (None, None)
        if isinstance(number, int) and not 0 <= number < _BARRIERS:
            yield Hit(op.line, f"there is no barrier {number}; they are numbered 0 to {_BARRIERS - 1}")
        elif isinstance(count, int) and count % WARP:
            yield Hit(op.line, f"the thread count {count} is not a multiple of {WARP}")
        elif isinstance(count, int) and count > most:
            yield Hit(op.line, f"the barrier waits for {count} threads, but a block has at most {most}")
