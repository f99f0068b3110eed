"""What the microbenchmarks share: a kernel that times its loop by the SM's clock, and proves its work by a sum."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Literal

from gpucheck.probes.probe import Answer
from ptxgen.bench.kernel import Kernel
from ptxgen.bench.machine import Machine
from ptxgen.bench.stage import Stage
from ptxgen.bench.worker import BenchWorker
from ptxgen.builder import Builder, Value
from ptxgen.cuda.timing import median_and_spread
from ptxgen.dtypes import u32, u64
from ptxgen.plan import Plan, Symbol, Tensor
from ptxgen.plan.arrays import Array

Unit = Literal["FLOP/clock/SM", "bytes/clock/SM", "GB/s", "clocks"]
ENTRY, RUN = "microbenchmark", Symbol("run")
_TURNS, _RUNS = 512, 6  # at full length; the first run only warms the caches


@dataclass(frozen=True)
class Microbenchmark:
    kernel: Kernel
    patterns: Mapping[str, Array]
    checksums: Sequence[int]  # for each run, what all the words of its outputs but the times add up to
    work: int  # of one block: FLOP, bytes, or operations that each wait for the last
    unit: Unit
    assumed: float


class TimedLoop:
    """A kernel in the making, with an SM to each block. What its threads add to `total` is checked."""

    def __init__(self, machine: Machine, length: float, threads: int, blocks: int, cluster: int = 1) -> None:
        self.b = Builder(ENTRY, machine.target, threads, 1, cluster)
        self.turns, self.runs = max(3, round(_TURNS * length)), range(max(3, round(_RUNS * length)))
        self.total, self.blocks, self._machine = self.b.var(u32, 0), blocks, machine

    @contextmanager
    def timed(self) -> Iterator[None]:
        b = self.b
        times = b.tensor(Tensor.dense("times", u64, (self.blocks, 4), "output"))
        before = self._now()
        yield
        after = self._now()
        with b.if_(b.thread.x == 0):
            for index, value in enumerate((*before, *after)):
                times[b.block.x, index] = value

    def finish(
        self, patterns: Mapping[str, Array], checksums: int | Sequence[int], work: int, unit: Unit, assumed: float
    ) -> Microbenchmark:
        b = self.b
        b.tensor(Tensor.dense("totals", u32, (self.blocks, b.threads), "output"))[b.block.x, b.thread.x] = self.total
        b.release_shared()
        b.shared(b.target.shared_per_sm // 2 + 1024)  # so that no second block fits
        plan = Plan(b.launch(self.blocks))
        kernel = Kernel.of(plan, plan.ptx(), self._machine.capability)
        each_run = [checksums] * len(self.runs) if isinstance(checksums, int) else checksums
        return Microbenchmark(kernel, patterns, [each % 2**32 for each in each_run], work, unit, assumed)

    def _now(self) -> list[Value]:
        self.b.barrier()
        return [self.b.compute(u64, "mov.u64", register) for register in ("%globaltimer", "%clock64")]


def run(benchmark: Microbenchmark, worker: BenchWorker) -> Answer:
    gpu, kernel, all_times = worker.gpu, benchmark.kernel, []
    gpu.modules.load(kernel.ptx, kernel.assembled)
    with ExitStack() as cleanup:
        stage = Stage(gpu, kernel.plan.tensors.values(), {}, benchmark.patterns, cleanup)
        outputs = [name for name, tensor in kernel.plan.tensors.items() if tensor.role == "output"]
        for number, expected in enumerate(benchmark.checksums):
            stage.reset_outputs()
            if findings := gpu.run(kernel.ptx, kernel.plan.calls({RUN.name: number}, stage.addresses)):
                return Answer({}, str(findings[0]))
            written = {name: stage.placements[name].read()[0] for name in outputs}
            all_times.append(written.pop("times"))
            if (actual := sum(int(each.sum()) for each in written.values()) % 2**32) != expected:
                return Answer({}, f"the results of run {number} sum to {actual}, not {expected}")
    samples, megahertz = zip(*(figures(benchmark, times) for times in all_times[1:]), strict=True)
    measured, spread = median_and_spread(samples)
    details = {"measured": measured, "assumed": benchmark.assumed, "unit": benchmark.unit, "spread": spread}
    return Answer(details | {"samples": list(samples), "clock_mhz": round(statistics.median(megahertz))})


def figures(benchmark: Microbenchmark, times: Array) -> tuple[float, float]:
    """The figure in its unit, by the slowest block, and the clock in MHz. SMs share only the nanoseconds."""
    started, first_clock, ended, last_clock = times.T
    slowest = (last_clock - first_clock).argmax()
    clocks = int(last_clock[slowest] - first_clock[slowest])
    megahertz = 1e3 * clocks / max(1, int(ended[slowest] - started[slowest]))
    if benchmark.unit == "GB/s":
        return benchmark.work * len(times) / max(1, int(ended.max() - started.min())), megahertz
    return clocks / benchmark.work if benchmark.unit == "clocks" else benchmark.work / clocks, megahertz
