from collections.abc import Iterator

from ptxgen.ptx.lint.findings import Severity
from ptxgen.ptx.lint.model import KernelFacts
from ptxgen.ptx.lint.model.asynchrony import COPIES, QUEUES, unawaited, uncommitted
from ptxgen.ptx.lint.registry import Hit, rule


@rule("unawaited-async", Severity.ERROR)
def unawaited_async(kernel: KernelFacts) -> Iterator[Hit]:
    """A cp.async, a bulk store or a wgmma is committed, but no wait covers it on any path.

    Its result may be read too early, or the block may exit while its shared memory is in use. `wait_group N` leaves the
    newest N groups running, so end with a `wait_group 0`.

    Where other cp.async copies are waited for, it is a warning: an unrolled pipeline may fetch a tile it never reads.
    """
    for queue in QUEUES:
        if not (left := set(unawaited(kernel, queue))):
            continue
        awaits_others = queue is COPIES and len(left) < len(kernel.ops_where(queue.issues))
        for op in left.difference(uncommitted(kernel, queue)):
            yield Hit(op.line, f"no {queue.wait} covers this on any path", Severity.WARNING if awaits_others else None)
