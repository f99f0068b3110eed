"""From which PTX version, and on which targets, an instruction or a special register exists.

The builder, the emulator and the linter all ask this table. It says less than ptxas knows, and the tests hold it to
what ptxas says.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from ptxgen.ptx.architectures import Architecture
from ptxgen.ptx.ir import Version

_LONGEST = 200  # no real opcode is this long


class Since(NamedTuple):
    """A target and all later ones. With `specific`, only those with an `a` or an `f`, and only up to `last`."""

    first: int
    specific: bool = False
    last: int | None = None

    def includes(self, target: Architecture) -> bool:
        in_range = self.first <= target.number <= (self.last or target.number)
        return in_range and (bool(target.suffix) or not self.specific)

    def __str__(self) -> str:
        if not self.specific:
            return f"sm_{self.first} or later"
        if self.last == self.first:
            return f"sm_{self.first}a"
        return f"an 'a' or 'f' target from sm_{self.first}" + (f" to sm_{self.last}" if self.last else " on")


_ANY = Since(0)
_ALL = "*"
_BF16 = r"\.bf16(x2)?\b"
_FP8 = r"\.(e4m3|e5m2)"
_NARROW = r"\.(e2m1|e2m3|e3m2|ue8m0)"
_CLUSTER_REGISTERS = "%clusterid %nclusterid %cluster_ctaid %cluster_nctaid %cluster_ctarank %cluster_nctarank"

# A name needs all that its rows say: those that list its first word, and whose pattern is found in it.
# Listing the words keeps `emit` from compiling the patterns of instructions that it does not write.
_ROWS: tuple[tuple[str, str, Version, Since], ...] = (
    ("ldmatrix", "", (6, 5), Since(75)),
    ("movmatrix", "", (7, 8), Since(75)),
    ("stmatrix", "", (7, 8), Since(90)),
    ("ldmatrix stmatrix", r"\.b8", (8, 6), Since(100, specific=True)),
    ("mma", r"\.m8n8k4\.", (6, 4), Since(70)),
    ("mma", r"\.(m16n8k8|m8n8k16|m8n8k32)\.", (6, 5), Since(75)),
    ("mma", r"\.m16n8k(16|32|64|128|256)\.", (7, 0), Since(80)),
    ("mma", r"\.sp\b", (7, 1), Since(80)),
    ("mma", r"\.sp::ordered_metadata", (8, 5), Since(80)),
    ("mma wmma", r"\.f64", (7, 0), Since(80)),
    ("mma", r"\.m16n8k.*\.f64", (7, 8), Since(90)),
    ("mma", _FP8, (8, 4), Since(89)),
    ("mma", rf"(\.m16n8k16\..*|\.f16){_FP8}", (8, 7), Since(89)),
    ("mma", r"\.block_scale", (8, 7), Since(120, specific=True)),
    ("wgmma", "", (8, 0), Since(90, specific=True, last=90)),
    ("wgmma", r"\.sp\.", (8, 2), _ANY),
    ("wgmma", r"\.(s8\.u8|u8\.s8)", (8, 4), _ANY),
    ("tcgen05", "", (8, 6), Since(100, specific=True, last=110)),
    ("setmaxnreg", "", (8, 0), Since(90, specific=True)),
    ("tensormap", r"\.replace\.", (8, 3), Since(90, specific=True)),
    (_ALL, rf"{_BF16}|\.tf32\b", (7, 0), Since(80)),
    ("add sub mul set setp tanh ex2 atom red", _BF16, (7, 8), Since(90)),
    ("add min max", r"\.[su]16x2$|\.relu\b", (8, 0), Since(90)),
    ("add sub mul fma", r"\.(f32x2|f32\.b?f16)$", (8, 6), Since(100)),
    ("min max", r"\.(NaN|f16|f16x2)\b", (7, 0), Since(80)),
    ("fma cvt", r"\.relu\b", (7, 0), Since(80)),
    ("fma", r"\.oob\b", (8, 1), Since(90)),
    ("min max", r"\.xorsign\b", (7, 2), Since(86)),
    ("tanh", "", (7, 0), Since(75)),
    ("ex2", r"\.f16", (7, 0), Since(75)),
    ("bmsk szext", "", (7, 6), Since(70)),
    ("cvt", r"\.pack\.", (6, 5), Since(72)),
    ("cvt", r"\.f16x2\.f32$", (7, 0), Since(80)),
    ("cvt", r"\.f32\.bf16$", (7, 1), Since(80)),
    ("cvt", r"\.(bf16\.([su]\d+|f16|f64)|([su]\d+|f16|f64)\.bf16)$|^cvt\.r[nz]\b.*\.tf32\b", (7, 8), Since(90)),
    ("cvt", r"\.satfinite\b.*\.(b?f16(x2)?|tf32)\.f32$", (8, 1), _ANY),
    ("cvt", _FP8, (7, 8), Since(89)),
    ("cvt", _NARROW, (8, 6), Since(100, specific=True)),
    ("cvta", r"\.param\b", (7, 7), Since(70)),
    ("mov ld ldu st atom", r"\.b128$", (8, 3), Since(70)),
    ("ld st", r"\.(v8\.[bsuf]32|v4\.[bsuf]64)$", (8, 8), Since(100)),
    ("ld st", r"\.mmio\b", (8, 2), Since(70)),
    ("atom red", r"\.v[248]\.", (8, 1), Since(90)),
    (_ALL, r"\.L[12]::", (7, 4), _ANY),
    (_ALL, r"\.L2::(256B|cache_hint)", (7, 4), Since(80)),
    ("createpolicy discard applypriority", "", (7, 4), Since(80)),
    (_ALL, r"\.shared::cta\b", (7, 8), _ANY),
    ("bar barrier", r"\.cta\.", (7, 8), _ANY),
    (_ALL, r"[.:]cluster\b", (7, 8), Since(90)),
    (f"mapa getctarank griddepcontrol %is_explicit_cluster {_CLUSTER_REGISTERS}", "", (7, 8), Since(90)),
    ("barrier", r"\.cluster\..*\b(relaxed|release|acquire)\b", (8, 0), Since(90)),
    ("fence", r"\.(proxy\.async|mbarrier_init)", (8, 0), Since(90)),
    ("fence", r"\.proxy\.tensormap", (8, 3), Since(90)),
    ("elect", "", (8, 0), Since(90)),
    ("prefetch", r"\.tensormap\b", (8, 0), Since(90)),
    ("cp mbarrier redux", "", (7, 0), Since(80)),
    ("cp", r"\.bulk\.", (8, 0), Since(90)),
    ("cp", r"\.bulk\b.*\.shared::cta\.global\b", (8, 6), Since(90)),
    ("st red", r"\.async\.", (8, 1), Since(90)),
    ("multimem %aggr_smem_size", "", (8, 1), Since(90)),
    ("st", r"\.bulk\b", (8, 6), Since(100)),
    ("clusterlaunchcontrol", "", (8, 6), Since(100)),
    ("redux", r"\.f32", (8, 6), Since(100, specific=True, last=103)),
    ("mbarrier", r"\.parity\b", (7, 1), Since(80)),
    ("mbarrier", r"\.try_wait\b", (7, 8), Since(90)),
    ("mbarrier", r"\.(expect_tx|complete_tx)\b", (8, 0), Since(90)),
    ("alloca stacksave stackrestore", "", (7, 3), Since(52)),
)
_FP8_CVT_ON_SM_89 = (8, 1)  # the one instruction that reached an older target in a later version


@lru_cache(maxsize=256)
def _rows_of(word: str) -> list[tuple[str, Version, Since]]:
    return [row[1:] for row in _ROWS if row[0] == _ALL or word in row[0].split()]


@lru_cache(maxsize=4096)
def _matching(name: str) -> list[tuple[Version, Since]]:
    name = name[:_LONGEST]
    return [row[1:] for row in _rows_of(name.partition(".")[0]) if re.search(row[0], name)]


def first_version(name: str, target: Architecture | None) -> Version:
    versions = [version for version, _ in _matching(name)]
    if target and target.number == 89 and name.startswith("cvt.") and re.search(_FP8, name):
        versions.append(_FP8_CVT_ON_SM_89)
    return max(versions, default=(1, 0))


def lacking_target(name: str, target: Architecture) -> Since | None:
    """The targets that have the instruction or special register, if this is not one of them."""
    unmet = [since for _, since in _matching(name) if not since.includes(target)]
    return max(unmet, key=lambda since: (since.specific, since.first)) if unmet else None
