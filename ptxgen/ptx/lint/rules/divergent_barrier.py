import operator
from collections.abc import Iterator
from functools import reduce

from ptxgen.ptx.lint.findings import Severity
from ptxgen.ptx.lint.model import KernelFacts
from ptxgen.ptx.lint.model.barriers import as_barrier
from ptxgen.ptx.lint.model.names import Op
from ptxgen.ptx.lint.model.predicates import WARP
from ptxgen.ptx.lint.model.threads import describe, group_size
from ptxgen.ptx.lint.registry import Hit, rule


@rule("divergent-barrier", Severity.ERROR)
def divergent_barrier(kernel: KernelFacts) -> Iterator[Hit]:
    """Only part of the threads that a barrier waits for can reach it.

    Either a test of the thread's index splits a warp at `bar` or `barrier.aligned`, whose lanes must all take the
    same path to it; or some threads skip a block-wide barrier and arrive at the next one in its place. Move the
    barrier out of the branch, or branch by whole warps and give it a thread count.

    Whole warps may exit early, and warps in different roles may meet at different instructions.
    """
    split = set()
    for op in kernel.ops_where(lambda op: op.is_a("bar", "barrier") and group_size(op)):
        if part := kernel.threads.split_group(kernel.threads.at(op), WARP):
            split.add(op)
            yield Hit(op.line, f"only {part} can reach this {op.opcode}, which a warp must execute together")
    for op in _skipped(kernel):
        if op not in split:
            present = describe(kernel.threads.at(op))
            yield Hit(op.line, f"only {present} can reach this {op.opcode}; the others go on to a later barrier")


def _skipped(kernel: KernelFacts) -> Iterator[Op]:
    candidates = kernel.may_execute("bar", "barrier")
    present = {op: kernel.threads.at(op) for op in candidates if op.words[0] == "call" or as_barrier(op)}
    partial = {op for op, threads in present.items() if threads not in (0, kernel.threads.launched)}
    if not partial or any(op.words[0] == "call" for op in present):
        return
    in_roles = reduce(operator.or_, (present[op] for op in partial))
    block_wide = {op: threads for op, threads in present.items() if (found := as_barrier(op)) and found.threads is None}
    for op, later in kernel.flow.backward(0, 0, lambda op, seen: seen | block_wide.get(op, 0), operator.or_):
        # If the others have a barrier of their own anywhere, that may be the one which pairs with this.
        if op in partial and op in block_wide and present[op] == in_roles and later & ~in_roles:
            yield op
