"""The facts of one file, or of one module of a file that has several."""

import re
from functools import cached_property

from ptxgen.errors import InputError, PtxError
from ptxgen.ptx import ir
from ptxgen.ptx.lint.findings import Source
from ptxgen.ptx.lint.model.assembly import Assembly, assemble
from ptxgen.ptx.lint.model.kernel import KernelFacts, ModuleFacts
from ptxgen.ptx.parser import parse_module
from ptxgen.ptx.reading import ModuleText
from ptxgen.ptx.tokens import CutOffError


class FileFacts:
    """A file that is not whole PTX is an `InputError`. One that is, but for its syntax, has a `syntax_error`."""

    module: ir.Module  # only without a syntax error

    def __init__(self, source: Source, code: ModuleText) -> None:
        self._source, self._code, self._text = source, code, code.text
        self.syntax_error: PtxError | None = None
        if not re.search(r"\.(version|target|entry|func)\b", code.code):
            raise InputError(f"{source.path}: this is not PTX: it has no .version and no kernel")
        try:
            self.module = parse_module(self._text)
        except CutOffError as error:
            raise InputError(f"{source.path}:{error.line}: {error.cause}") from error
        except PtxError as error:
            self.syntax_error = error
        else:
            # Among cuobjdump's modules, that of a source file with no device code is only a header.
            if not self.module.functions and not self.module.variables and code.line == 1:
                raise InputError(f"{source.path}: nothing follows the header; is it cut off?")

    @cached_property
    def kernels(self) -> list[KernelFacts]:
        shared = ModuleFacts(self.module)
        return [KernelFacts(function, shared) for function in self.module.functions if function.body is not None]

    @cached_property
    def assembly(self) -> Assembly:
        target = self._code.target if self.syntax_error else self.module.target
        return assemble(self._text, self._source.arch or target)

    def line_of(self, function: str | None) -> int:
        """Where a function starts, for a message that has no line of its own."""
        return self._function_lines.get(function or "", self._code.line)

    @cached_property
    def _function_lines(self) -> dict[str, int]:
        return {} if self.syntax_error else {function.name: function.line for function in self.module.functions}
