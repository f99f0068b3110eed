import math
import re
from collections.abc import Iterator

from ptxgen.ptx import ir
from ptxgen.ptx.lint.findings import Severity
from ptxgen.ptx.lint.model import KernelFacts
from ptxgen.ptx.lint.registry import Hit, rule
from ptxgen.ptx.targets import static_shared_limit


@rule("shared-memory-limit", Severity.ERROR)
def shared_memory_limit(kernel: KernelFacts) -> Iterator[Hit]:
    """A kernel uses more static shared memory than its target allows.

    The limit is 48 KiB, except on targets such as sm_90a. For more, declare one `.extern .shared` array and give its
    size at the launch.
    """
    target = kernel.module.architecture
    if not kernel.is_entry or target is None or (limit := static_shared_limit(target)) is None:
        return
    # A kernel's own variables count even if unused; the module's only if it names them.
    own = [each for each in kernel.function.body or () if isinstance(each, ir.Variable)]
    named = [symbol.variable for op in kernel.ops for symbol in op.symbols.values() if symbol and symbol.variable]
    shared = {id(each): each for each in own + named if each.space == "shared"}
    total = sum(map(_size, shared.values()))
    if total > limit:
        yield Hit(
            kernel.function.line,
            f"{kernel.function.name} uses {total:,} bytes of static shared memory; {target.name} allows {limit:,}",
        )


def _size(variable: ir.Variable) -> int:
    element = re.fullmatch(r"[a-z]+(\d{1,3})(x2)?", variable.type)
    if element is None or variable.linkage == "extern":
        return 0
    lanes = [int(word[2:]) for word in variable.attributes if word in (".v2", ".v4", ".v8")] + [2] * bool(element[2])
    return min(math.prod([int(element[1]) // 8, *lanes, *(size or 0 for size in variable.dimensions)]), 1 << 64)
