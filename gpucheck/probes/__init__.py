"""The questions that only hardware can answer. docs/probes.md says what each probe does."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from typing import Any

from gpucheck.hangs import hangs
from gpucheck.probes import clusters, findings, pairs, rates, tensor_cores
from gpucheck.probes.probe import Probe
from gpucheck.session import Session
from ptxgen.bench import BenchOptions
from ptxgen.bench.comparison import Record
from ptxgen.common.workers import JobError
from ptxgen.errors import Unavailable

FINDINGS = "results/probes.md"
_KINDS: list[dict[str, Any]] = [rates.PROBES, tensor_cores.PROBES, clusters.PROBES]
_PROBES: dict[str, Probe[Any]] = {name: probe for kind in _KINDS for name, probe in kind.items()}
_PAIR_SHARE = 0.5  # of `--seconds`, for each paired timing


def measure(session: Session) -> None:
    options, machine = session.options, session.bench.machine
    paired = pairs.pairs(machine, [each for suite in session.suites for each in suite.workloads if options.specs])
    names = session.pending(spread_evenly([*_KINDS, paired]))
    for name in (name for name in list(names) if name in paired):
        if (runs := paired[name].runs) and hangs(session, *runs):
            session.record(name, "skipped", f"the {runs[1]} family of {runs[0]} hangs")
            names.remove(name)

    length = min(1.0, options.seconds)
    builds = {n: session.processes.submit(partial(_PROBES[n].build, machine, length)) for n in names if n in _PROBES}
    rows = [(paired[name].suite, paired[name].workload) for name in names if name in paired]
    bench_options = BenchOptions(1, _PAIR_SHARE * options.seconds, options.time_limit)
    try:
        with closing(session.bench.measure(rows, bench_options)) as records:
            for name in names:
                if not session.has_time:
                    break
                _run(session, name, builds[name]) if name in builds else _time(session, name, records)
    finally:
        for future in builds.values():
            future.cancel()
        session.attach({FINDINGS: findings.markdown(session.archive, session.step, machine.model)})


def spread_evenly(kinds: list[dict[str, Any]]) -> list[str]:
    """In an order in which any cut-off leaves about the same share of each kind."""
    places = {name: index / len(kind) for kind in kinds for index, name in enumerate(kind)}
    return sorted(places, key=places.__getitem__)


def _time(session: Session, name: str, records: Iterator[Record]) -> None:
    record = next(records)
    session.record(name, *pairs.verdict(record), paired=record)


def _run(session: Session, name: str, built: Future[Any]) -> None:
    with session.blaming(name):
        try:
            job = partial(_PROBES[name].run, built.result())
        except JobError as error:
            if error.raised is not Unavailable:
                raise
            session.record(name, "skipped", str(error))
            return
        answer = session.worker.call(job, session.options.time_limit)
        session.attach(answer.files)
        session.record(name, "failed" if answer.problem else "passed", answer.problem, **answer.details)
