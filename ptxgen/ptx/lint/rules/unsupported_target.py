from collections.abc import Iterator

from ptxgen.ptx.availability import lacking_target
from ptxgen.ptx.lint.findings import Severity
from ptxgen.ptx.lint.model import FileFacts
from ptxgen.ptx.lint.registry import Hit, Needs, file_rule


@file_rule("unsupported-target", Severity.ERROR, Needs.MODULE)
def unsupported_target(file: FileFacts) -> Iterator[Hit]:
    """The file's `.target` lacks an instruction or a special register.

    Later is not always enough: wgmma exists on sm_90a alone.
    """
    for kernel in file.kernels:
        if (target := kernel.module.architecture) is None:
            yield Hit(file.module.line, f"'{file.module.target}' is not a target such as sm_80")
            return
        for name, ops in kernel.uses.items():
            if needed := lacking_target(name, target):
                yield from (Hit(op.line, f"{name} needs {needed}, but the target is {target.name}") for op in ops)
