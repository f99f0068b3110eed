from collections.abc import Iterator

from ptxgen.ptx.lint.findings import Severity
from ptxgen.ptx.lint.model import KernelFacts
from ptxgen.ptx.lint.model.threads import GUESS, group_size
from ptxgen.ptx.lint.registry import Hit, rule


@rule("divergent-at-edge", Severity.WARNING)
def divergent_at_edge(kernel: KernelFacts) -> Iterator[Hit]:
    """For some arguments, a bounds test splits the threads of a barrier or an `.aligned` instruction.

    The usual form is `if (i >= n) return;` before a barrier, or an edge test on each lane's own row around an mma. It
    is harmless only while the sizes end on a warp's boundary. The rule tries the first block with every 32-bit
    argument set to 5. Keep all threads going, and mask the loads and stores instead.
    """
    for op in kernel.ops_where(group_size) if kernel.is_entry else ():
        size, certain = group_size(op), kernel.threads.at(op)
        if size is None or kernel.threads.split_group(certain, size):
            continue
        guessed = kernel.threads_at_odd_sizes
        if part := guessed.split_group(guessed.at(op) & certain, size):
            yield Hit(op.line, f"with size arguments of {GUESS}, only {part} would reach this {op.words[0]}")
