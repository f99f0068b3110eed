"""What the emulator and a GPU have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol

from ptxgen.plan.plan import Call

if TYPE_CHECKING:
    from ptxgen.plan.arrays import Array

POISON = 0xFF  # all ones is a NaN in every floating-point type
BUFFER_ALIGNMENT = 256

Kind = Literal["out-of-bounds", "misaligned", "uninitialized", "race", "divergence", "deadlock", "trap"]


@dataclass(frozen=True)
class Finding:
    """A fault of the kernel. `line` is the PTX line, where the device knows it."""

    kind: Kind
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{self.kind}{f' at PTX line {self.line}' if self.line else ''}: {self.message}"


class Device(Protocol):
    """One that has an `sms` attribute gets persistent kernels fitted to that many multiprocessors."""

    name: str

    def allocate(self, name: str, size: int, read_only: bool = False) -> int:
        """The address of `size` poisoned bytes. `name` is for messages; `read_only` forbids kernels to write."""

    def free(self, address: int) -> None: ...

    def poison(self, address: int) -> None:
        """Make an allocation as new."""

    def upload(self, address: int, data: "Array") -> None:
        """Copy a contiguous array of bytes to the device."""

    def download(self, address: int, size: int) -> "Array": ...

    def run(self, ptx: str, calls: Sequence[Call]) -> list[Finding]:
        """Launch entries of `ptx` in order, and wait for them."""
