"""What an instruction needs: a target feature and a PTX version, and so a driver."""

import re
from collections.abc import Iterable
from functools import cache
from string import digits

from ptxgen.ptx import ir
from ptxgen.ptx.targets import Target

# An opcode needs all that the rows matching it say. Anything else is as old as the oldest target.
_NEEDS: tuple[tuple[str, ir.Version, str | None], ...] = (
    (r"^ldmatrix\.", (6, 5), "ldmatrix"),
    (r"^stmatrix\.", (7, 8), "stmatrix"),
    (r"^mma\..*\.m16n8k8\.", (6, 5), "mma"),
    (r"^mma\..*\.m16n8k16\.", (7, 0), "mma.k16"),
    (r"\.tf32\b", (7, 0), "tf32"),
    (r"\.bf16(x2)?\b", (7, 0), "bf16"),
    (r"^cvt\..*\.b?f16x2\.f32$", (7, 0), "cvt.packed"),
    (r"^cvt\.f32\.bf16$", (7, 1), "bf16"),
    (r"^(min|max)\..*\bNaN\.", (7, 0), "max.NaN"),
    (r"^tanh\.", (7, 0), None),
    (r"^cp\.async\.", (7, 0), "cp.async"),
    (r"\.L[12]::", (7, 4), None),
    (r"\.shared::cta\b", (7, 8), None),
    (r"^(mapa|griddepcontrol|mbarrier\.try_wait|barrier\.cluster)\.", (7, 8), "clusters"),
    (r"^(elect|fence\.mbarrier_init|barrier\.cluster\.arrive\.relaxed)\b|\.shared::cluster\b", (8, 0), "clusters"),
    (r"^(cp\.async\.bulk|fence\.proxy\.async|prefetch\.tensormap)\b|\.expect_tx\b", (8, 0), "tma"),
    (r"^st\.async\.", (8, 1), "clusters"),
    (r"^wgmma\.", (8, 0), "wgmma"),
    (r"^setmaxnreg\.", (8, 0), "setmaxnreg"),
)
_IGNORE_SOURCE = (7, 5)  # cp.async with a predicate in place of its byte count

# The CUDA release that brought each PTX version, and its first Linux driver series.
_RELEASES = {
    (6, 3): ("10.0", 410),
    (6, 5): ("10.2", 440),
    (7, 0): ("11.0", 450),
    (7, 1): ("11.1", 455),
    (7, 4): ("11.4", 470),
    (7, 5): ("11.5", 495),
    (7, 8): ("11.8", 520),
    (8, 0): ("12.0", 525),
    (8, 1): ("12.1", 530),
    (8, 6): ("12.7", 565),
    (8, 7): ("12.8", 570),
}


@cache
def _needs(opcode: str) -> list[tuple[ir.Version, str | None]]:
    return [(version, feature) for pattern, version, feature in _NEEDS if re.search(pattern, opcode)]


def supports(target: Target, opcode: str) -> bool:
    return all(feature is None or target.has(feature) for _, feature in _needs(opcode))


def lowest_version(target: Target, functions: Iterable[ir.Function]) -> ir.Version:
    versions = {target.ptx_version}
    for function in functions:
        declared = (statement for statement in function.body or () if isinstance(statement, ir.Variable))
        predicates = {variable.name for variable in declared if variable.type == "pred"}
        for instruction in ir.instructions(function.body):
            versions.update(version for version, _ in _needs(instruction.opcode))
            if (
                instruction.opcode.startswith(("cp.async.ca", "cp.async.cg"))
                and str(instruction.operands[-1]).rstrip(digits) in predicates
            ):
                versions.add(_IGNORE_SOURCE)
    return max(versions)


def oldest_driver(version: ir.Version) -> tuple[str, int]:
    """The CUDA release and the driver series that first compile PTX of a version from `lowest_version`."""
    return _RELEASES[version]
