from collections.abc import Iterator

from ptxgen.ptx.lint.findings import Severity
from ptxgen.ptx.lint.model import KernelFacts
from ptxgen.ptx.lint.model.asynchrony import QUEUES, uncommitted
from ptxgen.ptx.lint.registry import Hit, rule


@rule("uncommitted-async", Severity.ERROR)
def uncommitted_async(kernel: KernelFacts) -> Iterator[Hit]:
    """No path leads from a cp.async, a bulk store or a wgmma to a commit.

    A `wait_group` covers only committed work, so nothing can tell when this is done. Commit after issuing it. For
    cp.async, `cp.async.wait_all` and `cp.async.mbarrier.arrive` do as well.
    """
    for queue in QUEUES:
        for op in uncommitted(kernel, queue):
            yield Hit(op.line, f"no {queue.commit} follows this on any path")
