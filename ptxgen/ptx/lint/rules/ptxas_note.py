from collections.abc import Iterator

from ptxgen.ptx.lint.findings import Severity
from ptxgen.ptx.lint.model import FileFacts
from ptxgen.ptx.lint.registry import Hit, Needs, file_rule


@file_rule("ptxas-note", Severity.WARNING, Needs.PTXAS)
def ptxas_note(file: FileFacts) -> Iterator[Hit]:
    """ptxas made a C75xx note: it repaired the kernel or slowed it down, and still succeeded.

    C7517 and C7519 mean that it added a missing wgmma wait or fence, so right answers on a GPU do not prove the PTX
    right. C7510, C7514 and C7520 mean that wgmma instructions run one at a time. C7508 means that setmaxnreg is
    ignored; add `.maxnreg`.
    """
    for message in file.assembly.messages:
        if message.level == "note":
            yield Hit(message.line or file.line_of(message.function), f"ptxas: {message.text}")
