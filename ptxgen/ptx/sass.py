"""Reading nvdisasm's listing: which machine instructions make up a kernel's loops."""

import re
from collections import Counter
from dataclasses import dataclass

_SECTION = re.compile(r"^\s*\.section\s+\.text\.([\w$]+)", re.MULTILINE)
_LINE = re.compile(r"^(\.L\w+):|^\s*/\*[0-9a-f]+\*/\s+(?:@!?\w+\s+)?([A-Z]\w*)([^;]*);", re.MULTILINE)


@dataclass(frozen=True)
class Loop:
    mix: Counter[str]  # instructions by mnemonic

    def instructions_per(self, mnemonic: str) -> float:
        return self.mix.total() / self.mix[mnemonic]


def loops(listing: str, entry: str) -> list[Loop]:
    """The stretches of `entry` that end in a backward branch, in the order they end."""
    _, *sections = _SECTION.split(listing)
    code = dict(zip(sections[::2], sections[1::2], strict=True))[entry]
    mnemonics: list[str] = []
    labels: dict[str, int] = {}
    found = []
    for label, mnemonic, rest in _LINE.findall(code):
        if label:
            labels[label] = len(mnemonics)
            continue
        mnemonics.append(mnemonic)
        target = re.search(r"\.L\w+", rest) if mnemonic == "BRA" else None
        if target and target[0] in labels:
            found.append(Loop(Counter(mnemonics[labels[target[0]] :])))
    return found


def main_loop(listing: str, entry: str, mnemonic: str = "HMMA") -> Loop | None:
    """The first loop that holds `mnemonic`. In a ptxgen GEMM that is the steady state; any k tail follows it."""
    return next((loop for loop in loops(listing, entry) if loop.mix[mnemonic]), None)
