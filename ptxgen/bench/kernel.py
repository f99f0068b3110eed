"""A plan as a contender."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

from ptxgen.bench.stage import Stage
from ptxgen.cuda.modules import Assembled, assemble_for
from ptxgen.cuda.timing import Launcher, plan_launcher
from ptxgen.plan import Plan
from ptxgen.ptx.tools import find_tool
from ptxgen.tune.build import Built


@dataclass(frozen=True)
class Kernel:
    plan: Plan
    ptx: str
    assembled: Assembled | None  # None leaves it to the driver

    @classmethod
    def of(cls, plan: Plan, ptx: str, capability: tuple[int, int]) -> Self:
        assembled = assemble_for(ptx, capability) if find_tool("ptxas") else None
        return cls(plan.without_code(), ptx, assembled)

    @classmethod
    def built(cls, by_the_tuner: Built) -> Self:
        return cls(by_the_tuner.kernel.plan, by_the_tuner.kernel.ptx, by_the_tuner.assembled)

    def open(self, stage: Stage, workload: object, cleanup: ExitStack) -> tuple[Launcher, str]:
        module = cleanup.enter_context(stage.gpu.modules.pinned(self.ptx, self.assembled))
        scratch = stage.scratch(self.plan, cleanup)
        return plan_launcher(stage.gpu, module, self.plan, stage.sizes, scratch), module.compiler
