"""Each family's default kernels, and the first thing to do with them: see that they run."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any

from gpucheck.session import Session
from ptxgen.bench.kernel import Kernel
from ptxgen.bench.machine import Machine
from ptxgen.bench.track import Track
from ptxgen.dtypes import bf16, e4m3, f16, f32, tf32
from ptxgen.errors import ConfigError
from ptxgen.kernels import choose, families_of
from ptxgen.ops import Epilogue, Gemm, GemmShape, Op, Shape
from ptxgen.ops.grouped_gemm import GroupedGemm, GroupedShape
from ptxgen.ops.q4k_gemv import Q4kGemv, Q4kShape
from ptxgen.spec.emit import emit, full_spec
from ptxgen.verify import Case, awkward_cases
from ptxgen.workers import report

_LARGE = GemmShape(4096, 4096, 4096)
# A kernel is chosen for each, so that between them they take a family's main paths.
_PROBLEMS: dict[str, tuple[Op, Shape]] = {
    "large": (Gemm(bf16, bf16, bf16, "nt"), _LARGE),
    "skinny": (Gemm(bf16, bf16, bf16, "nt"), GemmShape(16, 4096, 14336)),
    "small": (Gemm(bf16, bf16, bf16, "nn"), GemmShape(512, 512, 512)),
    "odd width": (Gemm(bf16, bf16, bf16, "nn"), GemmShape(256, 7168, 4096)),
    "fused": (Gemm(f16, f16, f32, "tn", Epilogue(f32, "gelu", alpha=0.5, beta=2.0)), _LARGE),
    "unaligned": (Gemm(bf16, bf16, bf16, "nn"), GemmShape(4097, 4095, 4099)),
    "fp8": (Gemm(e4m3, e4m3, bf16, "nt"), _LARGE),
    "tf32": (Gemm(tf32, tf32, f32, "nt"), _LARGE),
    "f32": (Gemm(f32, f32, f32), _LARGE),
    "grouped": (GroupedGemm(bf16, bf16, bf16), GroupedShape(8192, 14336, 4096, 8)),
    "grouped decode": (GroupedGemm(), GroupedShape(64, 4096, 14336, 8)),
    "grouped f32": (GroupedGemm(f32, f32, f32), GroupedShape(1024, 1024, 1024, 8)),
    "q4k": (Q4kGemv(f16, f16), Q4kShape(1, 14336, 4096)),
    "q4k swiglu": (Q4kGemv(f16, f16, "swiglu"), Q4kShape(8, 14336, 4096)),
    "q4k f32": (Q4kGemv(gate_up="separate"), Q4kShape(1, 4096, 14336)),
}
NAMES = {
    f"{family} {problem}": (family, problem)
    for problem, (op, _) in _PROBLEMS.items()
    for family in families_of(op.name)
}
_OPS = dict.fromkeys(op.name for op, _ in _PROBLEMS.values())
# Each op with each of its families. Every op has a turn before any has a second.
FAMILIES = [
    pair
    for turn in zip_longest(*([(op, family) for family in families_of(op)] for op in _OPS))
    for pair in turn
    if pair
]


@dataclass(frozen=True)
class Default:
    spec: dict[str, Any]
    kernel: Kernel
    cases: list[Case]  # small enough for the emulator


def build(name: str, machine: Machine) -> Default | str:
    """The kernel, or why the family has none for the problem."""
    family, problem = NAMES[name]
    op, shape = _PROBLEMS[problem]
    try:
        candidate = choose(op.suited_to([shape]), [shape], machine.target, {"family": family})
    except ConfigError as refusal:
        return str(refusal)
    emitted, cases = emit(name, candidate, [shape]), awkward_cases(candidate.op, candidate.outline(), far=False)
    kernel = Kernel.of(emitted.plan, emitted.ptx, machine.capability)
    return Default(full_spec(name, candidate, [shape]), kernel, cases)


def first_default(op: str, family: str, machine: Machine) -> Default | str:
    """For the first of the op's problems that the family can compute."""
    refusals = []
    for problem in (problem for problem, (each, _) in _PROBLEMS.items() if each.name == op):
        if not isinstance(default := build(f"{family} {problem}", machine), str):
            return default
        refusals.append(default)
    return refusals[0]


def built(session: Session, names: Iterable[str]) -> Iterator[tuple[str, Default]]:
    """Those that exist, while there is time. The others are recorded."""
    futures = {name: session.pool.submit(partial(build, name, session.bench.machine)) for name in names}
    for name, future in futures.items():
        with session.blaming(name):
            if not session.has_time:
                future.cancel()
            elif isinstance(default := future.result(), str):
                session.record(name, "skipped", default)
            else:
                yield name, default


def smoke(session: Session) -> None:
    limit = session.options.time_limit
    for name, default in built(session, session.pending(NAMES)):
        reached: list[str] = []
        with session.blaming(name, spec=default.spec, cases_begun=reached):
            cases = session.worker.call(partial(_run_cases, default, limit), limit, reached.append)
            problems = [f"on {case['shape']}: {problem}" for case in cases for problem in case["problems"]]
            status, cause = ("failed", problems[0]) if problems else ("passed", None)
            session.record(name, status, cause, spec=default.spec, cases=cases)


def hanging_families(session: Session, op: str) -> set[str]:
    """Those of an op whose every kernel hung. Timing one would spend the time limit on each shape."""
    own = {name: family for name, (family, problem) in NAMES.items() if _PROBLEMS[problem][0].name == op}
    tried = [task for task in session.archive.of_step("smoke") if task["task"] in own and task["status"] != "skipped"]
    return {own[task["task"]] for task in tried} - {own[task["task"]] for task in tried if task["status"] != "hung"}


def _run_cases(default: Default, limit: float, track: Track) -> list[dict[str, Any]]:
    kernel, results = default.kernel, []
    track.gpu.modules.load(kernel.ptx, kernel.assembled)
    for case in default.cases:
        report(str(case.shape), limit)
        verdict = case.problem().check(track.gpu, kernel.plan, kernel.ptx)
        facts = {"max_error": verdict.max_error, "tolerance": verdict.tolerance, "problems": verdict.problems}
        results.append({"purpose": case.purpose, "shape": str(case.shape)} | facts)
    return results
