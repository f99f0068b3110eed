"""Running the steps, each within its share of the budget."""

import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from gpucheck import agreement, gpu_tests, host, probes, sanitizer, smoke, speed, summary, tuning
from gpucheck.archive import FAILURES, Archive
from gpucheck.options import STEPS, Options
from gpucheck.session import ARCHIVE, SUMMARY, Session
from ptxgen.bench import Bench, all_suites, suite_of_spec
from ptxgen.bench.tables import conditions
from ptxgen.bench.worker import BenchWorker
from ptxgen.cli.display import print_table
from ptxgen.common.workers import OutOfTime, ProcessPool, StartError, Worker
from ptxgen.errors import DeviceError, InputError
from ptxgen.spec import load_specs

_ACTIONS: dict[str, Callable[[Session], None]] = {
    "smoke": smoke.smoke,
    "defaults": speed.bench_defaults,
    "probes": probes.measure,
    "agreement": agreement.compare,
    "tests": gpu_tests.run_tests,
    "sanitizer": sanitizer.sanitize,
    "tune": tuning.tune,
    "host": host.measure,
    "bench": speed.bench_tuned,
}
_ITSELF = "the step itself"
_GRACE = 15.0  # seconds past the budget, for the task in hand


def run(options: Options, started: float, scratch: Path) -> int:
    """The exit status: 1 if anything failed, or nothing passed."""
    own, end = options.out / ARCHIVE, started + 60 * options.minutes
    if options.resume and own.exists() and not (options.resume.exists() and own.samefile(options.resume)):
        raise InputError(f"{own} would be overwritten by resuming {options.resume}; name another --out")
    earlier = options.resume or (own if own.exists() else None)
    archive = Archive.read(earlier) if earlier else None
    specs = load_specs(options.specs, named_apart=True) if options.specs else []
    for path in (path for path in options.tests if not path.exists()):
        raise InputError(f"{path}: there are no tests there")

    with Worker(BenchWorker, BenchWorker.check) as worker, ProcessPool(deadline=end + _GRACE) as processes:
        try:
            bench = Bench(worker, processes, scratch / "results")
        except StartError as error:
            raise DeviceError(f"gpu-check needs a GPU: {error}") from None
        worker.deadline, provenance = end + _GRACE, bench.machine.provenance()
        if archive and earlier:
            archive.check_resumable(earlier, provenance)
        suites = [suite_of_spec(spec, bench.machine) for spec in specs] or list(all_suites().values())
        session = Session(options, archive or Archive(provenance), worker, processes, bench, suites)
        session.restore_trials()
        session.save()
        try:
            _run_steps(session, end)
        except KeyboardInterrupt:
            print("interrupted", file=sys.stderr)

    archive = session.archive
    print_table(f"gpu-check: {conditions(provenance)}", summary.step_rows(archive))
    if rows := summary.speed_rows(archive, suites):
        print_table(summary.speed_title(archive), rows)
    print(f"wrote {options.out / SUMMARY} and {own}")
    statuses = {task["status"] for task in archive.tasks.values()}
    return int("passed" not in statuses or not statuses.isdisjoint(FAILURES))


def _run_steps(session: Session, end: float) -> None:
    """Steps that their share cut short go again, while there is time and any of them gets further."""
    archive, steps = session.archive, [step for step in STEPS if step in session.options.steps]
    while steps:
        done, unfinished = len(archive.tasks), []
        for index, step in enumerate(steps):
            if (now := time.monotonic()) >= end:
                return
            share = (end - now) * STEPS[step] / sum(STEPS[each] for each in steps[index:])
            print(f"{step}: up to {share:.0f} s of the {end - now:.0f} s left", file=sys.stderr)
            session.step, session.until = step, now + share
            _run_step(session)
            if not session.has_time and len(archive.of_step(step)) < archive.totals.get(step, 1):
                unfinished.append(step)
        steps = unfinished if len(archive.tasks) > done else []


def _run_step(session: Session) -> None:
    archive, step, started = session.archive, session.step, time.monotonic()
    archive.tasks.pop((step, _ITSELF), None)
    try:
        _ACTIONS[step](session)
    except OutOfTime:
        pass
    except Exception:  # a mistake in one step must not cost the others their turn on the GPU
        session.record(_ITSELF, "failed", traceback.format_exc())
    finally:
        archive.seconds[step] = archive.seconds.get(step, 0) + time.monotonic() - started
        session.save()
