"""The floor: a kernel that only reads the weights. It starts early and prefetches, as the kernels that it judges do."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import ClassVar

from ptxgen.bench.kernel import Kernel
from ptxgen.bench.machine import Machine
from ptxgen.bench.stage import Stage
from ptxgen.bench.suite import Peer, Variant
from ptxgen.builder import Builder, warp
from ptxgen.cuda.timing import Launcher
from ptxgen.dtypes import u32, u64
from ptxgen.errors import DeviceError
from ptxgen.ops.q4k_gemv.bench.workload import Q4kWorkload
from ptxgen.ops.q4k_gemv.op import Q4kGemv
from ptxgen.plan import Plan, Tensor, ceil_div, maximum, minimum
from ptxgen.plan.expr import SMS
from ptxgen.plan.tensor import WIDEST_ACCESS
from ptxgen.ptx.targets import Target

_THREADS, _RESIDENT = 256, 4
_STRIDE = _THREADS * WIDEST_ACCESS
_LOADS = (2, 4, 8)  # that a thread has in flight


def floor_plan(op: Q4kGemv, loads: int, target: Target) -> Plan:
    """Each warp leaves the sum of its words, or ptxas would drop the loads."""
    rows, length = op.matrices[0].shape
    steps = range(0, loads // len(op.matrices) * _STRIDE, _STRIDE)
    blocks = maximum(1, minimum(ceil_div(rows * length, steps.stop), SMS * _RESIDENT))
    b = Builder("q4k_floor", target, _THREADS, _RESIDENT)
    starts, size = [b.tensor(matrix).start for matrix in op.matrices], b.size(rows * length, "size", u64)
    sums = b.tensor(Tensor.scratch("sums", u32, (blocks * (_THREADS // warp.SIZE),)))

    first = b.mad_wide(b.block.x, steps.stop, b.mul_wide(b.thread.x, WIDEST_ACCESS))
    for start in starts:
        for step in steps:
            (start + first + step).prefetch(when=first + step < size)
    if target.has("clusters"):
        b.let_next_launch_start()
        b.await_earlier_launch()
    total = b.var(u32, 0)
    with b.range(first, size, b.mul_wide(b.grid.x, steps.stop)) as offset:
        words = []
        for start in starts:
            for step in steps:
                words += [b.var(u32, 0) for _ in range(4)]
                (start + offset + step).stream_into(words[-4:], when=offset + step < size)
        total.set(sum(words, total))
    for distance in (16, 8, 4, 2, 1):
        total.set(total + warp.shuffle_xor(total, distance))
    place = sums.pointer(b.block.x * (_THREADS // warp.SIZE) + b.thread.x // warp.SIZE)
    place.store(total, when=b.thread.x % warp.SIZE == 0)
    return Plan(b.launch(blocks))


@dataclass(frozen=True)
class Floor:
    """It gives no product to judge, so it is checked here: by the sum of all the words."""

    gives_the_answer: ClassVar[bool] = False
    kernel: Kernel

    def open(self, stage: Stage, workload: Q4kWorkload, cleanup: ExitStack) -> tuple[Launcher, str]:
        opened, plan = self.kernel.open(stage, workload, cleanup), self.kernel.plan
        sums = stage.place(plan.tensors["sums"])
        stage.run(plan, self.kernel.ptx, sums=sums)
        expected = 0
        for matrix in workload.op.matrices:
            words = stage.patterns[matrix.name].view("<u4")
            whole, rest = divmod(stage.placements[matrix.name].layout.size // u32.size, max(1, len(words)))
            expected += whole * int(words.sum()) + int(words[:rest].sum())
        if (int(sums.read()[0].sum()) - expected) % 2**32:
            raise DeviceError("the floor did not read every byte of the weights once")
        return opened


def _variants(workload: Q4kWorkload, machine: Machine, budget: int) -> list[Variant]:
    return [Variant(_build, (workload.op, loads, machine), {"loads": loads}) for loads in _LOADS]


def _build(op: Q4kGemv, loads: int, machine: Machine) -> Floor:
    plan = floor_plan(op, loads, machine.target)
    return Floor(Kernel.of(plan, plan.ptx(), machine.capability))


FLOOR = Peer("floor", _variants)
