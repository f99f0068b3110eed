"""What every op provides, so that specs, verification and tuning are written once."""

from collections.abc import Iterable, Mapping
from dataclasses import Field, fields
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

from ptxgen.dtypes import DType
from ptxgen.plan import Requirement, Tensor, ceil_div

if TYPE_CHECKING:
    from ptxgen.plan.arrays import Array

# Leaves room to round up to a whole tile in 32-bit signed arithmetic.
MAX_EXTENT = 2**31 - 2**16
UNWRITTEN = {"written": False}  # the metadata of a shape's field that is no key of a spec's shape


class Shape:
    """One problem: a frozen dataclass whose first fields are m, n and k."""

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    m: int
    n: int
    k: int

    @property
    def offsets(self) -> dict[str, int]:
        """By tensor, the elements from an aligned address to its first."""
        return {}

    @property
    def outputs(self) -> int:
        return self.m * self.n

    @property
    def flops(self) -> int:
        return 2 * self.outputs * self.k

    def tiles(self, rows: int, columns: int) -> int:
        return ceil_div(self.m, rows) * ceil_div(self.n, columns)

    def to_dict(self) -> dict[str, Any]:
        """As a spec writes it."""
        written = (each for each in fields(self) if each.metadata != UNWRITTEN)
        values = {each.name: (getattr(self, each.name), each.default) for each in written}
        return {name: value for name, (value, default) in values.items() if name in ("m", "n", "k") or value != default}

    def __str__(self) -> str:
        return shape_text(self.to_dict())


def shape_text(keys: Mapping[str, Any]) -> str:
    extras = (f"{name}={str(value).lower()}" for name, value in list(keys.items())[3:])
    return " ".join(["{m}x{n}x{k}".format_map(keys), *extras])


class Op(Protocol):
    """Frozen, and with no sizes in it. Each `shape` is of the op's own kind."""

    name: ClassVar[str]  # as a spec's `op`

    @property
    def a_dtype(self) -> DType: ...

    @property
    def tensors(self) -> tuple[Tensor, ...]: ...

    @property
    def requirements(self) -> list[Requirement]: ...

    def sizes(self, shape: Any) -> dict[str, int | float]:
        """The value of every run-time symbol for one problem."""

    def suited_to(self, shapes: Iterable[Any]) -> Self:
        """This op with the strongest assumptions that all of `shapes` meet."""

    def bytes_moved(self, shape: Any) -> int:
        """The least traffic to device memory: each operand once."""

    def tolerance(self, shape: Any) -> float:
        """The largest `|actual - reference| / max(1, |reference|)` that passes."""

    def spec_keys(self) -> dict[str, Any]:
        """The top-level keys of a spec that give this op, beside `op` and `shape`."""

    def description(self) -> list[str]:
        """Lines for the head of the PTX: the formula, the types, and what is assumed."""

    def inputs(self, shape: Any, seed: int) -> "dict[str, Array]":
        """Seeded values for every tensor that is read. Only this and `expected` need NumPy."""

    def expected(self, shape: Any, inputs: "Mapping[str, Array]") -> "dict[str, Array]":
        """Every output, in float64."""


def truncation_allowance(depth: float, outputs: int) -> float:
    """What a sum of `depth` 16-bit products within [-1, 1] may be off by, beyond the tolerance of a short one.

    A tensor core truncates the running sum once or twice per instruction. The sum grows as the root of k and the
    number of instructions as k, so past k = 512 the allowance grows as k to the power 1.5. The worst of many elements
    is worse, so for a large output it starts to grow sooner.
    """
    return 8e-5 * max(0.0, float((depth / 512) ** 1.5) - (1.0 if outputs <= 2**17 else 0.5))
