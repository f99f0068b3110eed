"""The benchmark's steps. What they leave under results/ in the archive is laid out as `ptxgen bench` writes it."""

import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from gpucheck.defaults import hanging_families
from gpucheck.session import Session
from gpucheck.summary import bench_records
from ptxgen.bench import Effort, Suite, ceilings, tables
from ptxgen.bench.contest import Record
from ptxgen.bench.gemm.triton_peer import TRITON
from ptxgen.bench.store import RECORDS, folder_name, suite_files
from ptxgen.bench.suite import OURS, Workload
from ptxgen.bench.workload import OpWorkload
from ptxgen.kernels import families_of

_FIRST_LOOK = 0.3  # of the final timing's length


def bench_defaults(session: Session) -> None:
    """The untuned kernels beside NVIDIA's libraries: the headline, before anything slow has had to work."""
    options = session.options
    suites = [replace(suite, peers=[peer for peer in suite.peers if peer is not TRITON]) for suite in session.suites]
    effort = Effort(1, _FIRST_LOOK * options.seconds, options.time_limit)
    _bench(session, [ceilings.ceilings(session.bench.machine), *suites], effort, "results/untuned")


def bench_tuned(session: Session) -> None:
    options = session.options
    _bench(session, session.suites, Effort(options.budget, options.seconds, options.time_limit), "results")


def _bench(session: Session, suites: Sequence[Suite], effort: Effort, results: str) -> None:
    rows = {
        f"{suite.name} {each}": (suite, _without_hanging(each, session)) for suite in suites for each in suite.workloads
    }
    names = session.pending(rows)
    try:
        with closing(session.bench.measure([rows[name] for name in names], effort)) as records:
            for name, record in zip(names, records, strict=True):
                session.record(name, *_verdict(record), record=record)
                if not session.has_time:
                    break
    finally:
        _publish(session, suites, f"{results}/{folder_name(session.bench.machine.model.name)}")


def _without_hanging(workload: Workload, session: Session) -> Workload:
    if not isinstance(workload, OpWorkload) or "family" in workload.axes:
        return workload
    hanging = hanging_families(session, workload.op.name)
    # The families of later tiers are no contenders, so a hang in one changes nothing.
    leading = [name for name, family in families_of(workload.op.name).items() if not family.tier]
    others = [name for name in leading if name not in hanging]
    return replace(workload, axes={**workload.axes, "family": others}) if others and others != leading else workload


def _verdict(record: Record) -> tuple[str, str | None]:
    if tables.is_sound(record):
        return "passed", None
    ours = record["peers"][OURS]
    worst = next((trial for trial in ours["trials"] if trial["status"] in tables.FAULTS), ours)
    return worst["status"] if worst["status"] in ("crashed", "hung") else "failed", worst["cause"]


def _publish(session: Session, suites: Sequence[Suite], folder: str) -> None:
    archive, lines = session.archive, []
    for name in [name for name in archive.files if name.startswith(f"{folder}/")]:
        del archive.files[name]
    limits = bench_records(archive, "defaults", ceilings.NAME)
    for suite in suites:
        records = bench_records(archive, session.step, suite.name)
        lines += [json.dumps(record) + "\n" for record in records]
        if records and suite.name != ceilings.NAME:
            session.attach({f"{folder}/{name}": each for name, each in suite_files(suite, records, limits).items()})
    session.attach({f"{folder}/{RECORDS}": "".join(lines)})
