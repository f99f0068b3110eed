import math
from collections.abc import Iterator

from ptxgen.ptx.lint.findings import Severity
from ptxgen.ptx.lint.model import KernelFacts
from ptxgen.ptx.lint.model.threads import WARPGROUP, group_size
from ptxgen.ptx.lint.registry import Hit, rule
from ptxgen.ptx.targets import MAX_BLOCK, MAX_THREADS


@rule("thread-limit", Severity.ERROR)
def thread_limit(kernel: KernelFacts) -> Iterator[Hit]:
    """`.reqntid` or `.maxntid` describes a block that cannot be launched, or is too small for a warpgroup.

    A block has 1 to 1,024 threads, and at most 64 along z. wgmma and setmaxnreg need 128. ptxas takes such a kernel,
    so the mistake would show only on a GPU.
    """
    for directive in ("reqntid", "maxntid"):
        if not (shape := kernel.function.directive(directive)):
            continue
        threads, line = math.prod(shape[:3]), kernel.function.line
        if not 0 < threads <= MAX_THREADS:
            yield Hit(line, f".{directive} makes {threads:,} threads; a block has 1 to {MAX_THREADS:,}")
        elif directive == "reqntid" and len(shape) > 2 and shape[2] > MAX_BLOCK[2]:
            yield Hit(line, f".reqntid has {shape[2]} threads along z; the limit is {MAX_BLOCK[2]}")
        elif threads < WARPGROUP and (ops := kernel.ops_where(lambda op: group_size(op) == WARPGROUP)):
            yield Hit(ops[0].line, f"{ops[0].words[0]} needs {WARPGROUP} threads, but .{directive} makes {threads}")
