"""Judging candidates on one shape. No candidate wins without having been run and found right."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable
from contextlib import ExitStack
from dataclasses import replace

from ptxgen.cuda import CudaDevice, time_plan
from ptxgen.emulator import Emulator
from ptxgen.errors import KernelFault, LaunchError, LoadError, OutOfMemory
from ptxgen.kernels.gpus import Gpu, typical_gpu
from ptxgen.plan.device import Device
from ptxgen.plan.operands import Operands
from ptxgen.ptx.targets import Target, target_for
from ptxgen.spec.emit import Emitted
from ptxgen.tune.trial import Basis, Status, Trial
from ptxgen.verify import Case, Problem, awkward_cases, select_cases
from ptxgen.verify.run import run_cases

_SPILL_PENALTY = 1 / 500  # of the time, for each spilled byte: enough to rank a clean twin first


def gpu_model(gpu: CudaDevice) -> Gpu:
    """A GPU as the cost model sees it."""
    return replace(typical_gpu(target_for(gpu.capability)), name=gpu.name, sms=gpu.sms, l2_size=gpu.l2_size)


class Runner(ABC):
    basis: Basis
    model: Gpu
    arch: str  # to assemble for
    leaders: int  # how many of the fastest are confirmed

    def __init__(self, device: Device, seed: int) -> None:
        self._device, self._seed = device, seed

    @abstractmethod
    def try_all(self, prepared: Iterable[tuple[Emitted, Trial]]) -> Generator[Trial, None, None]:
        """Give each candidate of one shape a time, or a cause of failure."""

    @abstractmethod
    def _confirming_cases(self, kernel: Emitted) -> list[Case]: ...

    def confirm(self, kernel: Emitted, trial: Trial) -> Trial:
        """Run a leader on awkward shapes: sizes are run-time parameters, so it will meet more than one."""
        errors = []
        for result in run_cases(kernel, self._confirming_cases(kernel), self._device, self._seed):
            if not result.verdict.ok:
                cause = f"on {result.case.shape}: {result.verdict.problems[0]}"
                status: Status = "crashed" if result.crashed else "wrong"
                return replace(trial, status=status, cause=cause, time_ms=None, max_error=result.verdict.max_error)
            errors.append(result.verdict.max_error or 0.0)
        return replace(trial, status="verified", max_error=max(errors) if trial.max_error is None else trial.max_error)


class Estimator(Runner):
    leaders = 3

    def __init__(self, target: Target, seed: int) -> None:
        super().__init__(Emulator(), seed)
        self.model, self.arch = typical_gpu(target), target.name
        self.basis = Basis(False, self.model.name)

    def try_all(self, prepared: Iterable[tuple[Emitted, Trial]]) -> Generator[Trial, None, None]:
        for _, trial in prepared:
            if trial.status == "refused":
                yield trial
                continue
            seconds = trial.candidate.estimate(trial.shape, self.model, trial.registers)
            yield replace(trial, time_ms=seconds * 1e3 * (1 + _SPILL_PENALTY * (trial.spill_bytes or 0)))

    def _confirming_cases(self, kernel: Emitted) -> list[Case]:
        return select_cases(kernel, self._device, effort=1.0).cases


class Timer(Runner):
    leaders = 1

    def __init__(self, gpu: CudaDevice, target: Target, seed: int) -> None:
        super().__init__(gpu, seed)
        self._gpu, self.arch = gpu, gpu.modules.architecture(target.name)
        self.model, self.basis = gpu_model(gpu), Basis(True, gpu.name, gpu.driver_version)

    def try_all(self, prepared: Iterable[tuple[Emitted, Trial]]) -> Generator[Trial, None, None]:
        with ExitStack() as cleanup:
            problem = None
            for kernel, trial in prepared:
                if problem is None:
                    problem = Problem(trial.candidate.op, trial.shape, self._seed)
                    operands = cleanup.enter_context(problem.operands(self._gpu))
                try:
                    yield self._check_and_time(problem, operands, kernel, trial)
                except (LoadError, LaunchError, OutOfMemory) as error:
                    yield replace(trial, status="refused", cause=str(error))
                except KernelFault as fault:
                    yield replace(trial, status="crashed", cause=str(fault))
                    return

    def _check_and_time(self, problem: Problem, operands: Operands, kernel: Emitted, trial: Trial) -> Trial:
        # Where ptxas refused it, the driver's own compiler still gets its chance.
        trial = replace(trial, cause=None, compiler=self._gpu.modules.load(kernel.ptx).compiler)
        verdict = problem.judge(operands.run(kernel.plan, kernel.ptx))
        trial = replace(trial, max_error=verdict.max_error)
        if not verdict.ok:
            return replace(trial, status="wrong", cause=verdict.problems[0])
        timing = time_plan(self._gpu, operands, kernel.plan, kernel.ptx)
        return replace(trial, status="verified", time_ms=timing.median_ms, spread=timing.spread, cold=timing.cold)

    def _confirming_cases(self, kernel: Emitted) -> list[Case]:
        return awkward_cases(kernel.candidate.op, kernel.candidate.outline(), far=False)
