"""A probe that needs no paired timing: something to build on a spare core, and what to do with it on the GPU."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from ptxgen.bench.machine import Machine
from ptxgen.bench.worker import BenchWorker
from ptxgen.errors import Unavailable

Built = TypeVar("Built")


@dataclass(frozen=True)
class Answer:
    details: dict[str, Any]
    problem: str | None = None  # why the probe itself cannot be trusted
    files: Mapping[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Probe(Generic[Built]):
    """`build` takes the machine and the share of the full length to run for. It may raise Unavailable."""

    build: Callable[[Machine, float], Built]
    run: Callable[[Built, BenchWorker], Answer]


def need(machine: Machine, feature: str) -> None:
    if not machine.target.has(feature):
        raise Unavailable(f"{machine.model.name} has no {feature}")
