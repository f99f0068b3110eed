from collections.abc import Iterator

from ptxgen.ptx.lint.findings import Severity
from ptxgen.ptx.lint.model import KernelFacts
from ptxgen.ptx.lint.model.threads import group_size
from ptxgen.ptx.lint.registry import Hit, rule


@rule("divergent-aligned", Severity.ERROR)
def divergent_aligned(kernel: KernelFacts) -> Iterator[Hit]:
    """Only part of a warp can reach an `.aligned` instruction, or part of a warpgroup a wgmma or setmaxnreg.

    mma, wmma, ldmatrix and their like are undefined unless all their threads execute them together. Branch on the
    warp's or the warpgroup's index, and mask the loads and stores instead.
    """
    for op in kernel.ops_where(lambda op: not op.is_a("bar", "barrier") and group_size(op)):
        if (size := group_size(op)) and (part := kernel.threads.split_group(kernel.threads.at(op), size)):
            yield Hit(op.line, f"only {part} can reach this {op.words[0]}, which all must execute together")
