"""Checking the very CUDA graph that will be timed, for `tune` and `bench` alike.

One launch by itself does not show every fault: in a graph, dependent launches overlap and scratch is used again.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple, Protocol

from ptxgen.cuda import CudaDevice
from ptxgen.cuda.timing import Graph, Launcher, Rotation, captured
from ptxgen.verify import Verdict


class Outputs(Protocol):
    @property
    def accumulates(self) -> bool: ...
    def reset_outputs(self) -> None: ...


class CheckedGraph(NamedTuple):
    verdict: Verdict
    graph: Graph | None  # None unless the verdict is good


def checked_graph(
    gpu: CudaDevice,
    launcher: Launcher,
    rotation: Rotation,
    outputs: Outputs,
    judge: Callable[[], Verdict],
    cleanup: ExitStack,
) -> CheckedGraph:
    """`judge` looks at the first copy of the operands, after one run and again after the graph's first replays.

    Where each run adds to the output of the last, the replays have no reference, and the first verdict stands.
    """
    outputs.reset_outputs()
    launcher(rotation.copies[0])
    gpu.synchronize()  # before the judge loads any code
    if not (verdict := judge()).ok:
        return CheckedGraph(verdict, None)
    outputs.reset_outputs()
    graph = cleanup.enter_context(captured(gpu, launcher, rotation))
    verdict = verdict if outputs.accumulates else judge()
    return CheckedGraph(verdict, graph if verdict.ok else None)
