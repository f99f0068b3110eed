"""ptxgen's own candidates: the one that `emit` would choose, and then those that `tune` would try."""

from typing import Any

from ptxgen.bench.kernel import Kernel
from ptxgen.bench.machine import Machine
from ptxgen.bench.suite import OURS, Peer, Variant
from ptxgen.bench.workload import OpWorkload
from ptxgen.kernels import Candidate, candidates, choose, families_of
from ptxgen.ops import Op
from ptxgen.ptx.targets import Target
from ptxgen.spec.emit import emit
from ptxgen.tune.shortlist import shortlist


def _variants(workload: OpWorkload[Any, Any], machine: Machine, budget: int) -> list[Variant]:
    op, shape, axes, target = workload.op, workload.shape, workload.axes, workload.target or machine.target
    chosen = []
    if all(len(values) == 1 for values in axes.values()):
        chosen.append(choose(op, [shape], target, {key: values[0] for key, values in axes.items()}))
    if len(chosen) < budget:
        chosen += shortlist(candidates(op, target, axes), shape, machine.model, budget)
    return [_variant(candidate, machine) for candidate in list(dict.fromkeys(chosen))[:budget]]


def _variant(candidate: Candidate, machine: Machine) -> Variant:
    arguments = candidate.op, candidate.family.name, candidate.config, candidate.target, machine.capability
    return Variant(_build, arguments, candidate.settings())


def _build(op: Op, family: str, config: Any, target: Target, capability: tuple[int, int]) -> Kernel:
    emitted = emit("bench", Candidate(op, families_of(op.name)[family], config, target), [])
    return Kernel.of(emitted.plan, emitted.ptx, capability)


PTXGEN = Peer(OURS, _variants)
