"""ptxgen's own sides: the kernel that `tune` gives a user, and the untuned default that `emit` gives."""

from typing import Any

from ptxgen.bench.kernel import Kernel
from ptxgen.bench.machine import Machine
from ptxgen.bench.suite import OURS, UNTUNED, Peer, Variant
from ptxgen.bench.workload import OpWorkload
from ptxgen.errors import Unavailable
from ptxgen.opdef import Candidate
from ptxgen.opdef.choice import candidates, choose, mean_log_estimate
from ptxgen.spec.emit import emit


def _default(workload: OpWorkload[Any, Any], machine: Machine, budget: int) -> list[Variant]:
    op, shapes, target = workload.op, [workload.shape], workload.target or machine.target
    candidate = choose(op, shapes, target, workload.kernel)
    if not workload.may_run(candidate):
        others = filter(workload.may_run, candidates(op, target, workload.axes))
        if (best := min(others, key=lambda each: mean_log_estimate(each, shapes), default=None)) is None:
            raise Unavailable("kernels like all of its candidates have hung")
        candidate = best
    return [Variant(_build, (candidate, machine.capability), candidate.settings())]


def _build(candidate: Candidate, capability: tuple[int, int]) -> Kernel:
    emitted = emit("bench", candidate, [])
    return Kernel.of(emitted.plan, emitted.ptx, capability)


# A suite lists the first. With a budget to tune in, the tuner's winner takes its place, and the second joins.
PTXGEN, DEFAULT = Peer(OURS, _default), Peer(UNTUNED, _default)
