"""Every `.target` that a compiler may write: from which PTX version it exists, and which GPUs run it."""

import re
from dataclasses import dataclass

from ptxgen.ptx.ir import Version

# As ptxas has them. The PTX ISA lists sm_70 and sm_88 later, and sm_21 not at all.
_INTRODUCED: dict[Version, str] = {
    (1, 0): "10 11",
    (1, 2): "12 13",
    (2, 0): "20 21",
    (3, 0): "30",
    (3, 1): "35",
    (4, 0): "32 50",
    (4, 1): "37 52",
    (4, 2): "53",
    (5, 0): "60 61 62",
    (5, 1): "70",
    (6, 1): "72",
    (6, 3): "75",
    (7, 0): "80",
    (7, 1): "86",
    (7, 3): "88",
    (7, 4): "87",
    (7, 8): "89 90",
    (8, 0): "90a",
    (8, 6): "100 100a 101 101a",
    (8, 7): "120 120a",
    (8, 8): "100f 101f 103 103f 103a 120f 121 121f 121a",
    (9, 0): "110 110f 110a",
}
FIRST_VERSIONS = {f"sm_{each}": version for version, names in _INTRODUCED.items() for each in names.split()}
_RENAMED = {(10, 1): (11, 0)}  # by CUDA 13


@dataclass(frozen=True)
class Architecture:
    number: int
    suffix: str  # "a" or "f" for the features of one GPU or one family

    @property
    def name(self) -> str:
        return f"sm_{self.number}{self.suffix}"

    @property
    def capability(self) -> tuple[int, int]:
        return divmod(self.number, 10)

    def runs_on(self, capability: tuple[int, int]) -> bool:
        """PTX carries over to every later GPU. With an `f` it does to those of its family, and with an `a` to none."""
        if not self.suffix:
            return capability >= self.capability
        own, gpu = (_RENAMED.get(each, each) for each in (self.capability, capability))
        return gpu == own if self.suffix == "a" else gpu[0] == own[0] and gpu >= own


def parse_architecture(target: str) -> Architecture | None:
    found = re.fullmatch(r"(?:sm|compute)_(\d{2,3})([af]?)", target)
    return Architecture(int(found[1]), found[2]) if found else None
