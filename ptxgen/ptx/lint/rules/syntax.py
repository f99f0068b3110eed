from collections.abc import Iterator

from ptxgen.ptx.lint.findings import Severity
from ptxgen.ptx.lint.model import FileFacts
from ptxgen.ptx.lint.registry import Hit, Needs, file_rule


@file_rule("syntax", Severity.ERROR, Needs.TEXT)
def syntax(file: FileFacts) -> Iterator[Hit]:
    """The text is not well-formed PTX.

    Only the first mistake is reported, and no other rule can run until it is mended, so this rule cannot be ignored.
    A missing semicolon shows on the line after it.
    """
    if file.syntax_error and not file.assembly.accepted:
        yield Hit(file.syntax_error.line, file.syntax_error.cause)
