"""GPU architectures as rows of features and limits. Ask for a feature; never compare architecture numbers."""

from collections.abc import Sequence
from dataclasses import dataclass

from ptxgen.errors import InputError
from ptxgen.ptx.ir import Version

MAX_THREADS = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_CLUSTER = 8  # blocks, without opting out of portability
MAX_REGISTERS = 255  # to a thread
SM_REGISTERS = 65536
DEFAULT_SHARED = 48 * 1024  # a kernel has to opt in to more


@dataclass(frozen=True)
class Target:
    name: str
    capability: tuple[int, int]
    ptx_version: Version  # the first that knows this target
    shared_per_block: int
    threads_per_sm: int
    reserved_shared: int  # what the driver keeps of an SM's shared memory for each block
    features: frozenset[str]

    @property
    def shared_per_sm(self) -> int:
        return self.shared_per_block + self.reserved_shared

    def has(self, feature: str) -> bool:
        return feature in self.features

    def runs_on(self, capability: tuple[int, int]) -> bool:
        """PTX carries over to later GPUs, unless its target has the `a` of one architecture's own features."""
        return capability == self.capability if self.name.endswith("a") else capability >= self.capability


_TURING = frozenset({"ldmatrix", "mma"})
_AMPERE = _TURING | {"cp.async", "mma.k16", "bf16", "tf32", "cvt.packed", "max.NaN"}
_HOPPER = _AMPERE | {"stmatrix", "tma", "clusters"}

TARGETS = {
    target.name: target
    for target in (
        Target("sm_75", (7, 5), (6, 3), 65536, 1024, 0, _TURING),
        Target("sm_80", (8, 0), (7, 0), 166912, 2048, 1024, _AMPERE),
        Target("sm_86", (8, 6), (7, 1), 101376, 1536, 1024, _AMPERE),
        Target("sm_87", (8, 7), (7, 4), 166912, 1536, 1024, _AMPERE),
        Target("sm_89", (8, 9), (7, 8), 101376, 1536, 1024, _AMPERE),
        Target("sm_90", (9, 0), (7, 8), 232448, 2048, 1024, _HOPPER),
        Target("sm_90a", (9, 0), (8, 0), 232448, 2048, 1024, _HOPPER | {"wgmma", "setmaxnreg"}),
        Target("sm_100", (10, 0), (8, 6), 232448, 2048, 1024, _HOPPER),
        Target("sm_100a", (10, 0), (8, 6), 232448, 2048, 1024, _HOPPER | {"setmaxnreg"}),
        Target("sm_120", (12, 0), (8, 7), 101376, 1536, 1024, _HOPPER),
        Target("sm_120a", (12, 0), (8, 7), 101376, 1536, 1024, _HOPPER | {"setmaxnreg"}),
    )
}
DEFAULT_TARGET = TARGETS["sm_80"]


def target_name(text: str) -> str:
    """The usual spelling of `SM90a`, `sm-90a` or `90a`."""
    bare = text.strip().lower().removeprefix("sm").lstrip("_-")
    return f"sm_{bare}" if bare[:1].isdigit() else text


def get_target(name: str) -> Target:
    if target_name(name) not in TARGETS:
        raise InputError(f"unknown target {name!r}; choose from {', '.join(TARGETS)}")
    return TARGETS[target_name(name)]


def target_for(capability: tuple[int, int]) -> Target:
    """The target with the most features that a GPU of this compute capability runs."""
    fitting = [target for target in TARGETS.values() if target.runs_on(capability)]
    if not fitting:
        raise InputError(f"compute capability {capability[0]}.{capability[1]} is older than every target")
    return fitting[-1]


def three_axes(shape: int | Sequence[int]) -> tuple[int, int, int]:
    """A grid, block or cluster as x, y and z. An axis that is left out is 1."""
    x, y, z = (*([shape] if isinstance(shape, int) else shape), 1, 1)[:3]
    return x, y, z


def register_limit(threads: int) -> int:
    """The most registers that each of a block's threads can have. An SM deals them by quarters, in eights."""
    warps_per_quarter = -(-threads // 128)
    return min(MAX_REGISTERS, SM_REGISTERS // (128 * warps_per_quarter) // 8 * 8)


def blocks_per_sm(target: Target, threads: int, registers: int, shared: int) -> int:
    warps_by_registers = 4 * (SM_REGISTERS // (128 * -(-registers // 8) * 8))
    by_shared = target.shared_per_sm // max(1, shared + target.reserved_shared)
    return min(warps_by_registers // -(-threads // 32), by_shared, target.threads_per_sm // threads, 16)
