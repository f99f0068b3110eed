"""The kernels that the hardware checks run: the defaults that users get, and one for each feature that those lack."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from gpucheck.features import Feature, features_of, labels_of, worth_covering
from gpucheck.session import Session
from gpucheck.turns import interleaved
from ptxgen.bench.kernel import Kernel
from ptxgen.common.workers import ProcessPool
from ptxgen.errors import ConfigError
from ptxgen.opdef import Candidate, Case, Op, Shape
from ptxgen.opdef.choice import candidates, choose, mean_log_estimate
from ptxgen.opdef.registry import built_in_ops, definition_of, families_of
from ptxgen.ptx.targets import Target
from ptxgen.spec.emit import emit, full_spec
from ptxgen.verify import edge_cases

PROBLEMS: dict[str, tuple[Op, Shape]] = {
    name: problem
    for each in map(definition_of, built_in_ops())
    for name, problem in (each.part(each.hardware_problems) or {}).items()
}
# Each op with each of its families. Every op has a turn before any has a second.
FAMILIES = interleaved([(op, family) for family in families_of(op)] for op in built_in_ops())


@dataclass(frozen=True)
class Subject:
    """A kernel to check. It is named for its family, its problem and the feature that it was picked for."""

    name: str
    candidate: Candidate
    shape: Shape

    @property
    def labels(self) -> frozenset[str]:
        return labels_of(self.candidate)


@dataclass(frozen=True)
class BuiltSubject:
    spec: dict[str, Any]
    kernel: Kernel
    cases: list[Case]  # small enough for the emulator


def subjects(session: Session) -> dict[str, Subject]:
    """By name, for the session's GPU."""
    return _subjects(session.processes, session.bench.machine.target)


@contextmanager
def building(session: Session, chosen: Iterable[Subject]) -> Iterator[dict[str, Future[BuiltSubject]]]:
    """By name. Those that have not begun by the end make way for the next step's work."""
    capability = session.bench.machine.capability
    builds = {each.name: session.processes.submit(partial(build, each, capability)) for each in chosen}
    try:
        yield builds
    finally:
        for future in builds.values():
            future.cancel()


def build(subject: Subject, capability: tuple[int, int]) -> BuiltSubject:
    name, candidate, shapes = subject.name, subject.candidate, [subject.shape]
    emitted, cases = emit(name, candidate, shapes), edge_cases(candidate, far=False)
    return BuiltSubject(full_spec(name, candidate, shapes), Kernel.of(emitted.plan, emitted.ptx, capability), cases)


@cache
def _subjects(processes: ProcessPool, target: Target) -> dict[str, Subject]:
    """The families that serve users by default come first, and take turns."""
    covers = [future.result() for future in [processes.submit(partial(cover, *each, target)) for each in FAMILIES]]
    leading = {(op.name, default.family.name) for op, _, default in _defaults(target).values()}
    first = interleaved(each for family, each in zip(FAMILIES, covers, strict=True) if family in leading)
    return {subject.name: subject for subject in (*first, *interleaved(covers))}


def cover(op: str, family: str, target: Target) -> list[Subject]:
    """Kernels of one family that between them have every feature of its search spaces."""
    spaces = dict(_spaces(op, family, target))
    features = {each: features_of(each) for space in spaces.values() for each in space}
    wanted = dict.fromkeys(worth_covering(feature for own in features.values() for feature in own))

    def take(name: str, problem: str, candidate: Candidate) -> Subject:
        for feature in features[candidate]:
            wanted.pop(feature, None)
        return Subject(name, candidate, PROBLEMS[problem][1])

    defaults, others = list[Subject](), list[Subject]()
    for problem in spaces:
        own_op, shape, usual = _defaults(target)[problem]
        if usual.family.name == family or not defaults:
            defaults.append(take(f"{family} {problem}", problem, choose(own_op, [shape], target, {"family": family})))
    while wanted:
        feature = min(wanted, key=_order_of_risk)
        having = [(problem, each) for problem, space in spaces.items() for each in space if feature in features[each]]
        # Of equals the first, which is of the commonest problem and the best by the cost model.
        problem, candidate = max(having, key=lambda pair: _merit(wanted.keys() & features[pair[1]]))
        others.append(take(f"{family} {problem} {feature}", problem, candidate))
    return interleaved([defaults, others])


def _merit(new: set[Feature]) -> tuple[int, int]:
    """Few new risks, so that a failure points to its cause, and then many new sizes."""
    return -sum(_order_of_risk(feature) == 0 for feature in new), len(new)


def _order_of_risk(feature: Feature) -> int:
    """A code path or a switch brings new synchronisation more often than a size does."""
    return 0 if feature.value in (None, "true") else 2 if isinstance(feature.value, int) else 1


def _spaces(op: str, family: str, target: Target) -> Iterator[tuple[str, list[Candidate]]]:
    for problem, (own_op, shape, _) in _defaults(target).items():
        with suppress(ConfigError):  # the family cannot compute it
            space = candidates(own_op, target, {"family": [family]}) if own_op.name == op else []
            if space:
                yield problem, sorted(space, key=lambda each: mean_log_estimate(each, [shape]))


@cache
def _defaults(target: Target) -> dict[str, tuple[Op, Shape, Candidate]]:
    """For each problem that the target can compute: its op as suited to its shape, the shape, and its default."""
    found = {}
    for problem, (op, shape) in PROBLEMS.items():
        with suppress(ConfigError):
            found[problem] = (suited := op.suited_to([shape])), shape, choose(suited, [shape], target, {})
    return found
