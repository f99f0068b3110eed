from collections.abc import Iterator

from ptxgen.ptx.lint.findings import Severity
from ptxgen.ptx.lint.model import FileFacts
from ptxgen.ptx.lint.registry import Hit, Needs, file_rule


@file_rule("ptxas-error", Severity.ERROR, Needs.PTXAS)
def ptxas_error(file: FileFacts) -> Iterator[Hit]:
    """ptxas refuses the file.

    It assembles for the file's `.target`, or for `--target`. A line that another rule has already found an error in is
    not reported again.
    """
    for message in file.assembly.messages:
        if message.level == "error":
            yield Hit(message.line or file.line_of(message.function), f"ptxas: {message.text}")
