"""What a launch costs, with and without programmatic dependent launch: a graph of kernels that do next to nothing."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpucheck.probes.probe import need
from ptxgen.bench.kernel import Kernel
from ptxgen.bench.machine import Machine
from ptxgen.bench.stage import Stage
from ptxgen.bench.suite import OURS, Peer, Variant
from ptxgen.builder import Builder
from ptxgen.cuda import CudaDevice
from ptxgen.cuda.timing import Launcher
from ptxgen.dtypes import u32
from ptxgen.errors import Unavailable
from ptxgen.kernels import cost
from ptxgen.plan import Plan, Tensor
from ptxgen.verify import Verdict

_THREADS = 256


@dataclass(frozen=True)
class Numbering:
    """Each thread of a block to each SM writes its own number."""

    blocks: int

    def __str__(self) -> str:
        return f"{self.blocks} blocks of {_THREADS} threads"

    @property
    def flops(self) -> int:
        return 0

    @property
    def bytes_moved(self) -> int:
        return self.numbers.span({})

    @property
    def numbers(self) -> Tensor:
        return Tensor.dense("numbers", u32, [self.blocks * _THREADS], "output")

    def to_dict(self) -> dict[str, Any]:
        return {"op": "launch", "blocks": self.blocks}

    def stage(self, gpu: CudaDevice, seed: int, cleanup: ExitStack) -> tuple[Stage, Callable[[], Verdict]]:
        stage = Stage(gpu, [self.numbers], {}, {}, cleanup)

        def judge() -> Verdict:
            numbers = stage.placements["numbers"].read()[0]
            wrong = np.count_nonzero(numbers != np.arange(len(numbers)))
            return Verdict(float(wrong), 0.0, gpu.broken_guards(), f"{wrong} threads did not write their numbers")

        return stage, judge


def _variants(dependent: bool, workload: Numbering, machine: Machine, budget: int) -> list[Variant]:
    if dependent:
        need(machine, "clusters")
    assumed = cost.OVERLAPPED_LAUNCH if dependent else cost.LAUNCH
    return [Variant(_build, (dependent, workload, machine), {"dependent": dependent, "assumed_us": 1e6 * assumed})]


@dataclass(frozen=True)
class _Dependent:
    kernel: Kernel

    def open(self, stage: Stage, workload: object, cleanup: ExitStack) -> tuple[Launcher, str]:
        if not stage.gpu.driver.starts_early:
            raise Unavailable("a driver before CUDA 12.3 cannot put a dependent launch in a graph")
        return self.kernel.open(stage, workload, cleanup)


def _build(dependent: bool, workload: Numbering, machine: Machine) -> Kernel | _Dependent:
    b = Builder("numbering", machine.target, _THREADS)
    if dependent:
        b.let_next_launch_start()
        b.await_earlier_launch()
    number = b.block.x * _THREADS + b.thread.x
    b.tensor(workload.numbers)[number] = number
    plan = Plan(b.launch(workload.blocks))
    kernel = Kernel.of(plan, plan.ptx(), machine.capability)
    return _Dependent(kernel) if dependent else kernel


PEERS = Peer(OURS, partial(_variants, False)), Peer("dependent", partial(_variants, True))
