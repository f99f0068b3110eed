"""What a family of kernels provides."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cache
from typing import Any, Generic, TypeAlias, TypeVar

from ptxgen.errors import ConfigError
from ptxgen.kernels.gpus import Gpu
from ptxgen.ops import Op, Shape
from ptxgen.plan import Plan
from ptxgen.ptx.targets import Target

Config = TypeVar("Config")
T = TypeVar("T")
Axes: TypeAlias = Mapping[str, Sequence[Any]]  # the values that some of a config's fields may take


def option(default: T, description: str, most: int | None = None) -> T:
    """A field of a family's config. The spec's schema and the tuning axes are made from these."""
    return field(default=default, metadata={"description": description, "most": most})


def axes_of(kernel: Mapping[str, Any], tune: Axes) -> dict[str, Sequence[Any]]:
    """A key under `kernel` is fixed unless `tune` lists values for it."""
    return {**{key: [value] for key, value in kernel.items()}, **tune}


def check_ranges(config: Any) -> None:
    for name, most in _ranges(config.__class__):
        value = getattr(config, name)
        for side in value if isinstance(value, tuple) else (value,):
            if not 1 <= side <= most:
                raise ConfigError(f"{name} must lie between 1 and {most}, not {setting_text(value)}", f"kernel.{name}")


@cache
def _ranges(config: Any) -> list[tuple[str, int]]:
    return [(each.name, each.metadata["most"]) for each in fields(config) if each.metadata["most"]]


@dataclass(frozen=True)
class Outline:
    """How a kernel cuts up a problem: what choosing shapes to test it on needs to know."""

    tile: tuple[int, int, int]
    threads: int
    splits: int
    band: int
    cycle: int  # k steps after which a block has been through all its code and all its buffers
    instructions: int  # of one warp in one k step, roughly
    patch: tuple[int, int] | None = None  # if blocks are persistent: the tiles, down and across, that a cluster takes
    weights: int | None = None  # if they are quantised: how many a thread decodes in one turn of the inner loop


def _any_op(op: Op, target: Target) -> None:
    """For a family that refuses none."""


def _any_config(op: Op, config: Any) -> bool:
    return True


def _no_paths(op: Op, config: Any, target: Target) -> list[str]:
    return []


def _unchanged(op: T) -> T:
    return op


@dataclass(frozen=True)
class Family(Generic[Config]):
    """Its functions take the op and the shape of one kind."""

    name: str
    tensor_core: bool
    config: type[Config]
    # Both raise a ConfigError with the rule that is broken. `check` is all of `plan`'s refusals without its work.
    check: Callable[[Any, Config, Target], None]
    plan: Callable[[Any, Config, Target], Plan]
    space: Callable[[Any, Target, Axes], Iterator[Config]]
    outline: Callable[[Any, Config], Outline]
    # Seconds on a GPU, given the registers that ptxas used where they are known.
    estimate: Callable[[Any, Config, Target, Any, Gpu, int | None], float]
    # The refusals of `check` that no config escapes.
    check_op: Callable[[Any, Target], None] = _any_op
    # The op as this family's kernels take it, if they assume more of its operands, or less.
    adopt: Callable[[Any], Any] = _unchanged
    # `auto` and `tensor_core` turn to a family only if none of a lower tier can serve.
    tier: int = 0
    # Keys that keep their default unless they are named or tuned.
    firm: tuple[str, ...] = ()
    # False for a config that goes beyond what the ISA spells out. It is for the tuner, which checks results.
    may_be_default: Callable[[Any, Config], bool] = _any_config
    # Names the code that no single setting selects, so that the checks on hardware run all of it.
    code_paths: Callable[[Any, Config, Target], Iterable[str]] = _no_paths


@dataclass(frozen=True)
class Candidate:
    """One way to compute an op on a target."""

    op: Any  # an Op, of the family's kind
    family: Family[Any]
    config: Any
    target: Target

    def plan(self) -> Plan:
        return self.family.plan(self.op, self.config, self.target)

    def outline(self) -> Outline:
        return self.family.outline(self.op, self.config)

    def estimate(self, shape: Shape, gpu: Gpu, registers: int | None = None) -> float:
        return self.family.estimate(self.op, self.config, self.target, shape, gpu, registers)

    def roofline(self, shape: Shape, gpu: Gpu) -> tuple[float, float]:
        """The seconds that the arithmetic alone, and the memory traffic alone, take at the data sheet's rates."""
        rate = gpu.wgmma_rate if self.target.has("wgmma") else gpu.mma_rate
        rate = rate * 2 // self.op.a_dtype.size if self.family.tensor_core else gpu.fma_rate
        return shape.flops / (gpu.sms * gpu.clock * rate), self.op.bytes_moved(shape) / gpu.bandwidth

    def settings(self) -> dict[str, Any]:
        """As a spec's `kernel` section."""
        values = {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self.config).items()}
        return {"family": self.family.name, **values}

    def __str__(self) -> str:
        return settings_text(self.settings())


def any_candidate(candidate: Candidate) -> bool:
    return True


def settings_text(settings: Mapping[str, object]) -> str:
    return " ".join(f"{key}={setting_text(value)}" for key, value in settings.items())


def setting_text(value: object) -> str:
    return "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value).lower()


def expected_form(default: object) -> str:
    if not isinstance(default, tuple):
        return f"one number, such as {default}"
    return f"{len(default)} numbers, such as {list(default)} or {setting_text(default)}"
