"""Every `.target` that a compiler may write, which is more than ptxgen generates for."""

import re
from dataclasses import dataclass

from ptxgen.ptx.ir import Version
from ptxgen.ptx.targets import DEFAULT_SHARED, TARGETS

_FIRST_VERSIONS: dict[str, Version] = {
    **{name: target.ptx_version for name, target in TARGETS.items()},
    **dict.fromkeys(("sm_100f", "sm_103", "sm_103a", "sm_103f", "sm_120f", "sm_121", "sm_121a", "sm_121f"), (8, 8)),
    **dict.fromkeys(("sm_110", "sm_110a", "sm_110f"), (9, 0)),
}


@dataclass(frozen=True)
class Architecture:
    number: int
    suffix: str  # "a" or "f" for the features of one GPU or one family

    @property
    def name(self) -> str:
        return f"sm_{self.number}{self.suffix}"

    @property
    def first_version(self) -> Version | None:
        return _FIRST_VERSIONS.get(self.name)

    @property
    def static_shared(self) -> int | None:
        """The bytes that a kernel may declare. Only an `a` target lets it declare all that the GPU has."""
        if self.suffix != "a":
            return DEFAULT_SHARED
        target = TARGETS.get(f"sm_{self.number}")
        return target.shared_per_block if target else None


def parse_architecture(target: str) -> Architecture | None:
    found = re.fullmatch(r"(?:sm|compute)_(\d{2,3})([af]?)", target)
    return Architecture(int(found[1]), found[2]) if found else None
