from collections.abc import Iterator

from ptxgen.ptx.architectures import FIRST_VERSIONS, parse_architecture
from ptxgen.ptx.availability import first_version
from ptxgen.ptx.ir import Version
from ptxgen.ptx.lint.findings import Severity
from ptxgen.ptx.lint.model import FileFacts
from ptxgen.ptx.lint.registry import Hit, Needs, file_rule


@file_rule("unsupported-version", Severity.ERROR, Needs.MODULE)
def unsupported_version(file: FileFacts) -> Iterator[Hit]:
    """The file's `.version` is older than its target, an instruction or a special register.

    Raise `.version`, which also raises the oldest driver that loads the file.
    """
    module = file.module

    def message(name: str, needed: Version) -> str:
        return "{} needs .version {}.{}, but the file has {}.{}".format(name, *needed, *module.version)

    target = parse_architecture(module.target)
    if target and (needed := FIRST_VERSIONS.get(target.name)) and needed > module.version:
        yield Hit(module.line, message(target.name, needed))
    for kernel in file.kernels:
        for name, ops in kernel.uses.items():
            if (needed := first_version(name, target)) > module.version:
                yield from (Hit(op.line, message(name, needed)) for op in ops)
