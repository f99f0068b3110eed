"""How fast the GPU's memory can be copied, and read, by kernels that do nothing else."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ptxgen.bench.kernel import Kernel
from ptxgen.bench.machine import Machine
from ptxgen.bench.stage import Stage
from ptxgen.bench.suite import OURS, Peer, Suite, Variant
from ptxgen.builder import Builder, Value
from ptxgen.cuda import CudaDevice
from ptxgen.dtypes import u32
from ptxgen.plan import Plan, Tensor, ceil_div
from ptxgen.ptx.targets import Target, target_for
from ptxgen.verify import Verdict

NAME = "ceilings"
_THREADS, _LOADS, _VECTOR = 256, 4, 4
_CHUNK = _THREADS * _LOADS * _VECTOR  # the words that a block has in flight
_PATTERN = 1_000_003  # words
_TIMES_L2 = 20


def ceilings(machine: Machine) -> Suite:
    chunks = ceil_div(min(_TIMES_L2 * machine.model.l2_size, machine.memory // 8), _CHUNK * u32.size)
    resident = min(chunks, machine.model.sms * machine.target.threads_per_sm // _THREADS)
    return Suite(NAME, [Sweep("copy", chunks, resident), Sweep("read", chunks, resident)], [Peer(OURS, _variants)])


@dataclass(frozen=True)
class Sweep:
    """One pass over a buffer. It is judged by the sum of the words that were read, or that arrived."""

    kind: Literal["copy", "read"]
    chunks: int
    readers: int  # blocks

    def __str__(self) -> str:
        return self.kind

    @property
    def flops(self) -> int:
        return 0

    @property
    def bytes_moved(self) -> int:
        return self.chunks * _CHUNK * u32.size * (2 if self.kind == "copy" else 1)

    def to_dict(self) -> dict[str, Any]:
        return {"op": self.kind, "bytes": self.chunks * _CHUNK * u32.size}

    def stage(self, gpu: CudaDevice, seed: int, cleanup: ExitStack) -> tuple[Stage, Callable[[], Verdict]]:
        target, pattern = (
            target_for(gpu.capability),
            np.random.default_rng(seed).integers(0, 2**32, _PATTERN, np.uint32),
        )
        stage = Stage(gpu, self.plan(target).tensors.values(), {}, {"source": pattern}, cleanup)
        whole, rest = divmod(self.chunks * _CHUNK, _PATTERN)
        expected = (whole * int(pattern.sum()) + int(pattern[:rest].sum())) % 2**32
        read_back = self._read(target, "copy")
        sums = stage.placements.get("sums") or stage.place(read_back.tensors["sums"])

        def judge() -> Verdict:
            findings = stage.run(read_back, read_back.ptx(), sums=sums) if self.kind == "copy" else gpu.broken_guards()
            actual = int(sums.read()[0].sum()) % 2**32
            return Verdict(float(actual != expected), 0.0, findings, f"the words sum to {actual}, not {expected}")

        return stage, judge

    def plan(self, target: Target) -> Plan:
        return self._copy(target) if self.kind == "copy" else self._read(target, "source")

    def _copy(self, target: Target) -> Plan:
        b = Builder("ceiling_copy", target, _THREADS)
        vectors = self._load(b, "source", b.block.x)
        copy = b.tensor(Tensor.dense("copy", u32, (self.chunks, _CHUNK), "output"))
        start = copy.pointer(b.block.x, b.thread.x * _VECTOR)
        for index, vector in enumerate(vectors):
            (start + index * _THREADS * _VECTOR * u32.size).store(*vector)
        return Plan(b.launch(self.chunks))

    def _read(self, target: Target, name: str) -> Plan:
        b = Builder("ceiling_read", target, _THREADS)
        total = b.var(u32, 0)
        with b.range(b.block.x, self.chunks, self.readers) as chunk:
            total.set(sum((word for vector in self._load(b, name, chunk) for word in vector), total))
        b.tensor(Tensor.dense("sums", u32, (self.readers, _THREADS), "output"))[b.block.x, b.thread.x] = total
        return Plan(b.launch(self.readers))

    def _load(self, b: Builder, name: str, chunk: Value) -> list[list[Value]]:
        start = b.tensor(Tensor.dense(name, u32, (self.chunks, _CHUNK))).pointer(chunk, b.thread.x * _VECTOR)
        return [(start + index * _THREADS * _VECTOR * u32.size).load_vector(u32, _VECTOR) for index in range(_LOADS)]


def _variants(sweep: Sweep, machine: Machine, budget: int) -> list[Variant]:
    return [Variant(_build, (sweep, machine), {})]


def _build(sweep: Sweep, machine: Machine) -> Kernel:
    plan = sweep.plan(machine.target)
    return Kernel.of(plan, plan.ptx(), machine.capability)
