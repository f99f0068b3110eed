"""The sides of a paired timing: the kernel that `emit` would choose, as it is or with one thing changed."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal

from gpucheck.probes.edits import Edit, without
from ptxgen.bench.kernel import Kernel
from ptxgen.bench.machine import Machine
from ptxgen.bench.stage import Stage
from ptxgen.bench.suite import Contender, Variant
from ptxgen.bench.workload import OpWorkload
from ptxgen.cuda.timing import Launcher, plan_launcher
from ptxgen.errors import ConfigError, Unavailable
from ptxgen.opdef import Candidate, Op
from ptxgen.opdef.choice import choose
from ptxgen.opdef.registry import families_of
from ptxgen.ops.gemm.kernels.parts.persistent import clusters_at_once
from ptxgen.plan.expr import SMS

Grid = Literal["assumed", "driver", "every SM"]


@dataclass(frozen=True)
class Side:
    settings: Mapping[str, Any] = field(default_factory=dict)
    removed: Edit | None = None
    grid: Grid | None = None  # whose count of clusters a persistent kernel is launched with

    def variants(self, workload: OpWorkload[Any, Any], machine: Machine, budget: int) -> list[Variant]:
        fixed = {key: values[0] for key, values in workload.axes.items() if len(values) == 1} | dict(self.settings)
        try:
            chosen = choose(workload.op, [workload.shape], machine.target, fixed)
        except ConfigError as refusal:
            raise Unavailable(str(refusal)) from None
        arguments = chosen.op, chosen.family.name, chosen.config, machine, self.removed, self.grid
        return [Variant(_build, arguments, chosen.settings())]


def _build(op: Op, family: str, config: Any, machine: Machine, removed: Edit | None, grid: Grid | None) -> Contender:
    plan = Candidate(op, families_of(op.name)[family], config, machine.target).plan()
    kernel = Kernel.of(plan, plan.ptx(), machine.capability)
    if removed:
        plan, whole = without(removed, plan), kernel.assembled
        kernel = Kernel.of(plan, plan.ptx(), machine.capability)
        if whole and kernel.assembled == whole:  # ptxas gives the copies of some kernels their L2 hint by itself
            raise Unavailable(f"{whole.compiler} makes the same machine code without the {removed.__name__}")
    return _Regridded(kernel, config.cluster_size, grid) if grid else kernel


@dataclass(frozen=True)
class _Regridded:
    """The grid follows the run-time number of SMs, so naming another number gives any count of clusters."""

    kernel: Kernel
    size: int
    grid: Grid

    def open(self, stage: Stage, workload: object, cleanup: ExitStack) -> tuple[Launcher, str]:
        gpu, plan, size = stage.gpu, self.kernel.plan, self.size
        module = cleanup.enter_context(gpu.modules.pinned(self.kernel.ptx, self.kernel.assembled))
        if self.grid == "driver":
            clusters = gpu.max_active_clusters(module, plan.launches[-1], size)
        else:
            clusters = clusters_at_once(gpu.sms, size) if self.grid == "assumed" else gpu.sms // size
        sms = next(sms for sms in count(1) if clusters_at_once(sms, size) >= clusters)
        launcher = plan_launcher(gpu, module, plan, {**stage.sizes, SMS.name: sms}, stage.scratch(plan, cleanup))
        return launcher, f"{module.compiler}, {clusters} clusters"
