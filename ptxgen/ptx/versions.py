"""The PTX version that a module needs, and so the driver."""

from collections.abc import Iterable
from string import digits

from ptxgen.ptx import ir
from ptxgen.ptx.architectures import FIRST_VERSIONS, Architecture
from ptxgen.ptx.availability import first_version

_IGNORE_SOURCE = (7, 5)  # cp.async with a predicate in place of its byte count

# The CUDA release that brought each PTX version, and its first Linux driver series.
_RELEASES = {
    (6, 3): ("10.0", 410),
    (6, 4): ("10.1", 418),
    (6, 5): ("10.2", 440),
    (7, 0): ("11.0", 450),
    (7, 1): ("11.1", 455),
    (7, 2): ("11.2", 460),
    (7, 3): ("11.3", 465),
    (7, 4): ("11.4", 470),
    (7, 5): ("11.5", 495),
    (7, 6): ("11.6", 510),
    (7, 7): ("11.7", 515),
    (7, 8): ("11.8", 520),
    (8, 0): ("12.0", 525),
    (8, 1): ("12.1", 530),
    (8, 2): ("12.2", 535),
    (8, 3): ("12.3", 545),
    (8, 4): ("12.4", 550),
    (8, 5): ("12.5", 555),
    (8, 6): ("12.7", 565),
    (8, 7): ("12.8", 570),
    (8, 8): ("12.9", 575),
    (9, 0): ("13.0", 580),
}


def lowest_version(target: Architecture, functions: Iterable[ir.Function]) -> ir.Version:
    versions, names = {FIRST_VERSIONS[target.name]}, set()
    for function in functions:
        declared = (statement for statement in function.body or () if isinstance(statement, ir.Variable))
        predicates = {variable.name for variable in declared if variable.type == "pred"}
        for instruction in ir.instructions(function.body):
            names.add(opcode := instruction.opcode)
            if opcode.startswith(("mov.", "cp.async.ca", "cp.async.cg")):
                source = str(instruction.operands[-1]).rstrip(digits)
                if opcode.startswith("cp.") and source in predicates:
                    versions.add(_IGNORE_SOURCE)
                elif source.startswith("%"):  # it may be a special register
                    names.add(source)
    return max(versions | {first_version(name, target) for name in names})


def oldest_driver(version: ir.Version) -> tuple[str, int]:
    """The CUDA release and the driver series that first compile PTX of a version from `lowest_version`."""
    return _RELEASES[version]
