from collections.abc import Iterator

from ptxgen.ptx.lint.findings import Severity
from ptxgen.ptx.lint.model import FileFacts
from ptxgen.ptx.lint.registry import Hit, Needs, file_rule


@file_rule("ptxas-warning", Severity.WARNING, Needs.PTXAS)
def ptxas_warning(file: FileFacts) -> Iterator[Hit]:
    """ptxas warns about the file.

    Often it has ignored a directive, such as a `.minnctapersm` that cannot be met.
    """
    for message in file.assembly.messages:
        if message.level == "warning":
            yield Hit(message.line or file.line_of(message.function), f"ptxas: {message.text}")
