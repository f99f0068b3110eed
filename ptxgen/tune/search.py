"""Tuning one spec: shortlist, try, confirm the leaders, and write it all down."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from ptxgen.cuda import CudaDevice
from ptxgen.documents import DocumentError
from ptxgen.ops import Shape
from ptxgen.plan.device import Device
from ptxgen.ptx.targets import DEFAULT_TARGET, Target, target_for
from ptxgen.spec import Spec
from ptxgen.spec.emit import emit
from ptxgen.tune.runners import Estimator, Runner, Timer
from ptxgen.tune.shortlist import prepared, shortlist
from ptxgen.tune.store import Store
from ptxgen.tune.trial import Basis, Standings, Trial, ranked
from ptxgen.verify.selection import does_not_fit

Progress = Callable[[str, int, int], None]  # what is going on, steps done, steps in all


@dataclass(frozen=True)
class Limits:
    """For each shape. Failures count against the budget, and the leaders are confirmed even after the time is up."""

    budget: int = 24
    seconds: float | None = None


@dataclass
class Tuning:
    name: str
    target: Target
    basis: Basis
    standings: list[Standings] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)

    @property
    def crashed(self) -> bool:
        return any(trial.status == "crashed" for each in self.standings for trial in each.trials)

    @property
    def ok(self) -> bool:
        return not self.crashed and all(each.winner for each in self.standings)


def tuning_target(spec: Spec, device: Device, target: Target | None = None) -> Target:
    return (
        target or spec.target or (target_for(device.capability) if isinstance(device, CudaDevice) else DEFAULT_TARGET)
    )


def check_tunable(spec: Spec, device: Device, target: Target) -> None:
    for shape in spec.shapes:
        first = spec.search_space(shape, target)[0]
        reason = None if shape.outputs else "its output is empty"
        if isinstance(device, CudaDevice):
            reason = reason or does_not_fit(first.op, first.op.tensors, shape, device)
        if reason:
            raise DocumentError([spec.document.mistake(("shape",), f"{shape} cannot be tuned: {reason}")])


def tune_spec(
    spec: Spec,
    device: Device,
    results: Path,
    target: Target | None = None,
    limits: Limits | None = None,
    seed: int = 0,
    progress: Progress = lambda *_: None,
) -> Tuning:
    """Each trial is on disk as soon as it ends. The tables and the winners are written when all the shapes are done."""
    target = tuning_target(spec, device, target)
    check_tunable(spec, device, target)
    runner = Timer(device, target, seed) if isinstance(device, CudaDevice) else Estimator(target, seed)
    tuning, store = Tuning(spec.name, target, runner.basis), Store(results, spec.name, target, runner.basis)
    for shape in spec.shapes:
        trials = {}
        for trial in _search(spec, shape, target, runner, limits or Limits(), progress):
            trials[trial.candidate] = trial
            store.append(trial)
        tuning.standings.append(Standings(shape, ranked(list(trials.values()))))
        if tuning.crashed:
            break
    tuning.files = store.publish(tuning.standings)
    return tuning


def _search(
    spec: Spec, shape: Shape, target: Target, runner: Runner, limits: Limits, progress: Progress
) -> Iterator[Trial]:
    """Yields each trial, and again if confirming it changes it."""
    started, trials = time.monotonic(), []
    chosen = shortlist(spec.search_space(shape, target), shape, runner.model, limits.budget)
    steps = len(chosen) + runner.leaders
    progress(f"{shape}: trying", 0, steps)
    with closing(prepared(spec.name, chosen, shape, runner.arch)) as kernels, closing(runner.try_all(kernels)) as tried:
        for trial in tried:
            trials.append(trial)
            yield trial
            progress(f"{shape}: trying", len(trials), steps)
            if limits.seconds is not None and time.monotonic() - started > limits.seconds:
                break

    confirmed, crashed = 0, trials[-1].status == "crashed"
    for trial in ranked(trials):
        if confirmed == runner.leaders or trial.time_ms is None or crashed:
            break
        progress(f"{shape}: verifying", len(chosen) + confirmed, steps)
        final = runner.confirm(emit(spec.name, trial.candidate, [shape]), trial)
        confirmed, crashed = confirmed + (final.status == "verified"), final.status == "crashed"
        if final != trial:
            yield final
