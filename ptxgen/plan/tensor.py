"""A strided array in device memory, with sizes that may be known only at launch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ptxgen.dtypes import DType
from ptxgen.errors import InputError
from ptxgen.plan.expr import Dim, Requirement, Sizes, ceil_div, evaluate

Role = Literal["input", "output", "inout", "scratch"]
WIDEST_ACCESS = 16


@dataclass(frozen=True)
class Tensor:
    """Strides are in elements. The pointer, and each stride but a constant 1, is a multiple of `alignment` bytes."""

    name: str
    dtype: DType
    shape: tuple[Dim, ...]
    strides: tuple[Dim, ...]
    role: Role
    alignment: int

    def __post_init__(self) -> None:
        if len(self.shape) != len(self.strides):
            raise InputError(f"tensor {self.name} has {len(self.shape)} sizes but {len(self.strides)} strides")

    @classmethod
    def dense(cls, name: str, dtype: DType, shape: Sequence[Dim], role: Role = "input") -> "Tensor":
        """Row-major with no padding."""
        return cls(name, dtype, tuple(shape), _row_major(shape), role, dtype.size)

    @classmethod
    def scratch(cls, name: str, dtype: DType, shape: Sequence[Dim]) -> "Tensor":
        """Workspace that the launcher allocates: row-major, with rows padded for the widest access."""
        vector = WIDEST_ACCESS // dtype.size
        padded = (*shape[:-1], ceil_div(shape[-1], vector) * vector)
        return cls(name, dtype, tuple(shape), _row_major(padded), "scratch", WIDEST_ACCESS)

    @property
    def is_dense(self) -> bool:
        return self.strides == _row_major(self.shape)

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        vector = self.alignment // self.dtype.size
        rule = f"this kernel needs {self.name} aligned to {self.alignment} bytes"
        return tuple(
            Requirement.multiple_of(stride, vector, f"{rule}: {stride} must be a multiple of {vector}")
            for stride in self.strides
            if stride != 1 and vector > 1 and self.role != "scratch"
        )

    def span(self, sizes: Sizes) -> int:
        """Bytes from the first element to just past the last. Scratch has its last row padded too."""
        shape = [evaluate(size, sizes) for size in self.shape]
        if 0 in shape:
            return 0
        last = sum((size - 1) * evaluate(stride, sizes) for size, stride in zip(shape, self.strides, strict=True))
        size = (last + 1) * self.dtype.size
        return ceil_div(size, self.alignment) * self.alignment if self.role == "scratch" else size


def _row_major(shape: Sequence[Dim]) -> tuple[Dim, ...]:
    strides: list[Dim] = [1]
    for size in reversed(shape[1:]):
        strides.insert(0, size * strides[0])
    return tuple(strides[: len(shape)])
