from collections.abc import Iterator

from ptxgen.ptx.lint.findings import Severity
from ptxgen.ptx.lint.model import FileFacts
from ptxgen.ptx.lint.registry import Hit, Needs, file_rule


@file_rule("register-spill", Severity.WARNING, Needs.PTXAS)
def register_spill(file: FileFacts) -> Iterator[Hit]:
    """ptxas ran out of registers in a kernel, and keeps values in local memory.

    In a main loop that is slow. Use a smaller tile for each thread, or relax `.maxnreg` or `.minnctapersm`.
    """
    for function, size in file.assembly.spills:
        yield Hit(file.line_of(function), f"{function} has {size:,} bytes of spill stores")
