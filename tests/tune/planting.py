"""Worker pools whose candidates are broken on purpose."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from ptxgen.spec import load_spec
from ptxgen.spec.emit import emit
from ptxgen.tune import Limits, tune_spec
from ptxgen.tune.build import assembled
from ptxgen.tune.worker_pool import OwnProcess, WorkerPool
from tests.support import write_spec


def pool_with(runner, change=lambda candidate, ptx: ptx):
    """It runs in this process. `tried` lists the candidates that reach the device, in order."""

    def make(candidate, shape, arch):
        kernel = emit("planted", candidate, [shape])
        return assembled(replace(kernel, ptx=change(candidate, kernel.ptx)), arch)

    def trial(built, best_ms, real=runner.trial):
        pool.tried.append(built.kernel.candidate)
        return real(built, best_ms)

    runner.trial = trial
    pool = WorkerPool(runner.device_info(), [OwnProcess(runner)], ThreadPoolExecutor(2), make)
    pool.tried = []
    return pool


def in_tile(tile, old, new):
    def change(candidate, ptx):
        assert old in ptx
        return ptx.replace(old, new) if candidate.config.tile == tile else ptx

    return change


def tuned(folder, text, pool, budget=24, **options):
    tuning = tune_spec(load_spec(write_spec(folder, text)), pool, folder / "r", limits=Limits(budget), **options)
    return tuning, {trial.candidate.config.tile: trial for trial in tuning.standings[0].trials}
