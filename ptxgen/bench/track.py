"""The GPU's side of a benchmark, which lives in a worker process: one workload at a time, and its contenders."""

from collections.abc import Sequence
from contextlib import ExitStack

from ptxgen.bench.machine import Machine
from ptxgen.bench.suite import Contender, Workload
from ptxgen.cuda import CudaDevice
from ptxgen.cuda.monitor import Monitor
from ptxgen.cuda.timing import Graph, captured, time_interleaved
from ptxgen.tune.runners import gpu_model
from ptxgen.verify import Verdict


class Track:
    def __init__(self, ordinal: int = 0) -> None:
        self.gpu = CudaDevice(ordinal)
        self._monitor, self._cleanup = Monitor(self.gpu), ExitStack()
        self._graphs: dict[int, Graph] = {}

    def check(self) -> None:
        self.gpu.synchronize()

    def machine(self) -> Machine:
        gpu = self.gpu
        return Machine(gpu_model(gpu), gpu.capability, gpu.memory, self._monitor.driver)

    def clear(self) -> None:
        self._graphs.clear()
        self._cleanup.close()

    def set_up(self, workload: Workload, seed: int) -> bool:
        """Returns whether the operands' copies exceed L2."""
        self.clear()
        self._workload = workload
        self._stage, self._judge = workload.stage(self.gpu, seed, self._cleanup)
        return self._stage.rotation.cold

    def admit(self, number: int, contender: Contender) -> tuple[Verdict, str]:
        """Judge one run, and then the very graph that will be timed, in which dependent launches overlap."""
        stage = self._stage
        with ExitStack() as cleanup:
            launcher, made_by = contender.open(stage, self._workload, cleanup)
            stage.reset_outputs()
            launcher(stage.addresses)
            verdict = self._judged(contender)
            if not verdict.ok:
                return verdict, made_by
            stage.reset_outputs()
            graph = cleanup.enter_context(captured(self.gpu, launcher, stage.rotation))
            verdict = verdict if stage.accumulates else self._judged(contender)
            if verdict.ok:
                self._graphs[number] = graph
                self._cleanup.push(cleanup.pop_all())
        return verdict, made_by

    def race(self, numbers: Sequence[int], total_ms: float, rounds: int) -> tuple[list[list[float]], int | None]:
        """Each admitted contender's time in each round, and the clock in MHz."""
        clocks: list[int | None] = []
        graphs = [self._graphs[number] for number in numbers]
        samples = time_interleaved(self.gpu, graphs, total_ms, rounds, lambda: clocks.append(self._monitor.clock_mhz()))
        return samples, clocks[0]

    def _judged(self, contender: Contender) -> Verdict:
        self.gpu.synchronize()  # before the judge loads any code
        if getattr(contender, "gives_the_answer", True):
            return self._judge()
        return Verdict(0.0, 0.0, self.gpu.broken_guards())
