"""`ptxgen tune` itself, briefly, on each family of each op. The suites are tuned in the step that benchmarks them."""

from typing import Any

from gpucheck.coverage import FAMILIES
from gpucheck.features import labels_of
from gpucheck.hangs import evidence, known_hangs
from gpucheck.session import Session
from ptxgen.documents import DocumentError
from ptxgen.spec import Spec, load_spec, load_specs
from ptxgen.tune import Limits, tune_spec
from ptxgen.tune.crew import Crew
from ptxgen.tune.fleet import worker_on

_PROBLEMS: dict[str, dict[str, Any]] = {
    "gemm": {"dtypes": "bf16", "shape": {"m": 1024, "n": 1024, "k": 1024}},
    "grouped_gemm": {"dtypes": "bf16", "shape": {"m": 1024, "n": 512, "k": 512, "experts": 8}},
    "q4k_gemv": {"dtypes": "f16", "shape": {"m": 4, "n": 1024, "k": 2048}},
}
_TRIALS, _MOST_LOST = 4, 2


def tune(session: Session) -> None:
    options = session.options
    specs = load_specs(options.specs) if options.specs else [spec_for(*each) for each in FAMILIES]
    by_name = {spec.name: spec for spec in specs}
    with worker_on(0) as worker:  # as the command has it
        worker.deadline = session.worker.deadline
        for name in session.pending(by_name):
            if not session.has_time:
                break
            _tune(session, by_name[name], Crew(session.bench.station, [worker], session.pool))


def spec_for(op: str, family: str) -> Spec:
    return load_spec({"name": f"tune-{op}-{family}", "op": op, **_PROBLEMS[op], "kernel": {"family": family}})


def _tune(session: Session, spec: Spec, crew: Crew) -> None:
    options, hangs = session.options, known_hangs(session)
    limits = Limits(min(options.budget, _TRIALS), None, options.time_limit, _MOST_LOST, hangs.spares)
    try:
        space = spec.search_space(spec.shapes[0], spec.target or crew.target)
        if not any(map(hangs.spares, space)):
            session.record(spec.name, "skipped", hangs.reason(space[0]))
            return
        tuning = tune_spec(spec, crew, session.bench.results, limits=limits, fresh=True)
    except DocumentError as error:  # the family is not for this GPU
        session.record(spec.name, "skipped", error.mistakes[0].message)
        return
    trials = [trial for each in tuning.standings for trial in each.trials]
    causes = [f"{trial.candidate}: {trial.cause}" for trial in trials if trial.cause] + [tuning.stopped or ""]
    lost = next((trial.status for trial in trials if trial.status in ("crashed", "hung")), None)
    cause, found = "\n".join(causes).strip(), evidence((labels_of(each.candidate), each.status) for each in trials)
    session.attach_trials()
    session.record(spec.name, lost or ("failed" if cause else "passed"), cause or None, **found)
