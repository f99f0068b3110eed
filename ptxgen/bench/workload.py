"""An op and a shape as something to benchmark."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from ptxgen.bench.stage import Stage
from ptxgen.cuda import CudaDevice
from ptxgen.kernels import Candidate
from ptxgen.kernels.family import Axes, any_candidate, axes_of
from ptxgen.ops import Op, Shape
from ptxgen.ptx.targets import Target
from ptxgen.verify import Verdict

AnOp = TypeVar("AnOp", bound=Op)
AShape = TypeVar("AShape", bound=Shape)


@dataclass(frozen=True)
class OpWorkload(ABC, Generic[AnOp, AShape]):
    op: AnOp
    shape: AShape
    # These limit our kernels, and change nothing of the problem. The first two are a spec's sections.
    kernel: Mapping[str, Any] = field(default_factory=dict, compare=False)
    tune: Mapping[str, Sequence[Any]] = field(default_factory=dict, compare=False)
    target: Target | None = field(default=None, compare=False)  # None for the GPU's own
    may_run: Callable[[Candidate], bool] = field(default=any_candidate, compare=False)

    @property
    def axes(self) -> Axes:
        return axes_of(self.kernel, self.tune)

    def __str__(self) -> str:
        return str(self.shape)

    @property
    def flops(self) -> int:
        return self.shape.flops

    @property
    def bytes_moved(self) -> int:
        return self.op.bytes_moved(self.shape)

    def to_dict(self) -> dict[str, Any]:
        """As a spec writes it."""
        problem = {"op": self.op.name, "shape": self.shape.to_dict(), **self.op.spec_keys()}
        return problem | ({"target": self.target.name} if self.target else {})

    @abstractmethod
    def stage(self, gpu: CudaDevice, seed: int, cleanup: ExitStack) -> tuple[Stage, Callable[[], Verdict]]: ...
