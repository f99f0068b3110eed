"""An op and a shape as something to benchmark."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

from ptxgen.bench.stage import Stage
from ptxgen.cuda import CudaDevice
from ptxgen.opdef import Candidate, Op, Shape
from ptxgen.opdef.family import Axes, any_candidate, axes_of
from ptxgen.plan.operands import Outcome
from ptxgen.ptx.targets import Target
from ptxgen.verify import Problem, Verdict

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


class HostReferenceWorkload(OpWorkload[Op, Shape]):
    """For an op with no workload of its own. NumPy computes the whole answer, so its sizes must be modest."""

    def stage(self, gpu: CudaDevice, seed: int, cleanup: ExitStack) -> tuple[Stage, Callable[[], Verdict]]:
        problem = Problem(self.op, self.shape, seed)
        patterns = {name: values.reshape(-1) for name, values in problem.inputs.items()}
        stage = Stage(gpu, self.op.tensors, problem.sizes, patterns, cleanup)
        return stage, partial(judged_on_the_host, stage, problem)


def judged_on_the_host(stage: Stage, problem: Problem) -> Verdict:
    outputs = {name: stage.placements[name].read()[0] for name in problem.outputs}
    return problem.judge(Outcome(outputs, stage.gpu.broken_guards()))
