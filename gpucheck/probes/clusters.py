"""How many clusters run at once: by the cost model, by the driver, and as a kernel sees it."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from gpucheck.probes.probe import Answer, Probe, need
from ptxgen.bench.kernel import Kernel
from ptxgen.bench.machine import Machine
from ptxgen.bench.worker import BenchWorker
from ptxgen.builder import Builder, cluster
from ptxgen.dtypes import bf16, s32, u32
from ptxgen.opdef.choice import first_candidate
from ptxgen.ops.gemm.kernels.parts.persistent import clusters_at_once
from ptxgen.ops.gemm.op import Gemm
from ptxgen.plan import Launch, Plan, Tensor, ceil_div
from ptxgen.plan.operands import Operands
from ptxgen.ptx.targets import MAX_CLUSTER

_WAVES = 3
_STAY = 100_000  # clocks at full length, which is far longer than a wave takes to start


@dataclass(frozen=True)
class Census:
    size: int
    gemm: Kernel  # the driver is asked about it; it does not run
    observer: Kernel


def build(size: int, machine: Machine, length: float) -> Census:
    need(machine, "wgmma")
    settings = {"family": "wgmma", "tile": (64, 128, 64), "splits": size, "cluster_sum": True}
    gemm = first_candidate(Gemm(bf16, bf16, bf16, "nt"), machine.target, {k: [v] for k, v in settings.items()}).plan()
    observer = _observer(
        gemm.launches[-1], size, _WAVES * ceil_div(machine.model.sms, size), round(_STAY * length**1.5)
    )
    return Census(size, *(Kernel.of(plan, plan.ptx(), machine.capability) for plan in (gemm, observer)))


def _observer(like: Launch, size: int, clusters: int, stay: int) -> Plan:
    """Each cluster counts itself in, stays a while, and counts itself out before any of its blocks leaves."""
    b = Builder("count_clusters", like.target, like.block, 1, size)
    b.shared(like.shared)
    running = b.tensor(Tensor.dense("running", s32, [1], "inout")).start.operand
    sms = b.tensor(Tensor.dense("sms", u32, [clusters * size], "output"))
    company = b.tensor(Tensor.dense("company", s32, [clusters], "output"))
    with b.if_(b.thread.x == 0):
        sms[b.block.x] = b.special("%smid")
    cluster.meet(b)
    with b.if_((b.thread.x == 0) & (cluster.rank(b) == 0)):
        company[b.block.x // size] = b.compute(s32, "atom.global.add.s32", running, 1) + 1
        started = b.compute(u32, "mov.u32", "%clock")
        with b.while_(lambda: b.compute(u32, "mov.u32", "%clock") - started < stay):
            pass
        b.compute(s32, "atom.global.add.s32", running, -1)
        b.emit("fence.acq_rel.gpu")
    b.barrier()
    cluster.meet(b)
    return Plan(b.launch(clusters * size))


def run(census: Census, worker: BenchWorker) -> Answer:
    gpu, size, gemm, observer = worker.gpu, census.size, census.gemm, census.observer
    launch = gemm.plan.launches[-1]
    with Operands(gpu, observer.plan.tensors.values(), {}, {"running": np.zeros(1, np.int32)}) as operands:
        gpu.modules.load(observer.ptx, observer.assembled)
        outcome = operands.run(observer.plan, observer.ptx)
    sms, company = outcome.outputs["sms"].reshape(-1, size), outcome.outputs["company"]
    details = {"size": size, "shared": launch.shared, "sms": gpu.sms, "assumed": clusters_at_once(gpu.sms, size)}
    details["driver"] = gpu.max_active_clusters(gpu.modules.load(gemm.ptx, gemm.assembled), launch, size)
    details |= {"observed": int(company.max()), "sms_used": len(np.unique(sms))}
    problems = list(map(str, outcome.findings))
    if company.min() < 1 or outcome.outputs["running"][0]:
        problems.append("not every cluster counted itself in and out")
    return Answer({**details, "smids": sms.tolist()}, next(iter(problems), None))


_SIZES = sorted(range(MAX_CLUSTER, 1, -1), key=int.bit_count)  # the usual ones first
PROBES = {f"clusters of {size}": Probe(partial(build, size), run) for size in _SIZES}
