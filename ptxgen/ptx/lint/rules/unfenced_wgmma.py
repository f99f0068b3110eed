from collections.abc import Iterator

from ptxgen.ptx.lint.findings import Severity
from ptxgen.ptx.lint.model import KernelFacts
from ptxgen.ptx.lint.registry import Hit, rule


@rule("unfenced-wgmma", Severity.ERROR)
def unfenced_wgmma(kernel: KernelFacts) -> Iterator[Hit]:
    """A `wgmma.mma_async` can be reached without passing a `wgmma.fence`.

    It may read accumulator registers before earlier writes to them land. Fence after initializing them. A later fence
    that is missing shows as ptxas's note C7519.
    """
    multiplies = set(kernel.ops_where(lambda op: op.is_a("wgmma.mma_async")))
    if not kernel.is_entry or not multiplies:  # a device function's caller may have fenced
        return
    fences = kernel.may_execute("wgmma.fence")
    for op in kernel.flow.reachable(stop_at=lambda op: op in fences):
        if op in multiplies:
            yield Hit(op.line, "a path from the kernel's entry gets here with no wgmma.fence")
