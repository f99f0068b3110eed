"""How long work takes on a GPU.

Launches are replayed from a CUDA graph, so that the host is not timed, and go round copies of the operands that
together are twice the size of L2, so that the cache is not. Every launch counts.
"""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

from ptxgen.cuda.device import CudaDevice
from ptxgen.cuda.modules import Module
from ptxgen.errors import DeviceError, LaunchError
from ptxgen.plan import Plan, ceil_div
from ptxgen.plan.device import BUFFER_ALIGNMENT
from ptxgen.plan.expr import Sizes
from ptxgen.plan.operands import Operands
from ptxgen.plan.placement import Placement

Addresses: TypeAlias = Mapping[str, int]
Launcher: TypeAlias = Callable[[Addresses], None]  # queues one run on the device's stream

_MOST_COPIES = 1024
_FEWEST_RUNS = 8  # in one graph, so that the gap between replays is a small part of each
_WARM_UP_MS, _SAMPLE_MS, _SAMPLES = 50.0, 2.0, 15
_SHORTEST_MS = 1e-3


@dataclass(frozen=True)
class Timing:
    median_ms: float  # of one run of the plan
    spread: float  # the samples' interquartile range over their median
    cold: bool  # false if the operands are so small that their copies fit in L2


@dataclass(frozen=True)
class Rotation:
    copies: list[Addresses]  # the originals first
    cold: bool


@dataclass(frozen=True)
class Graph:
    executable: Any
    runs: int
    replay_ms: float  # roughly


def time_plan(device: CudaDevice, operands: Operands, plan: Plan, ptx: str) -> Timing:
    with operands.prepared(plan) as placements, rotated(device, placements) as rotation:
        if not plan.calls(operands.sizes, rotation.copies[0]):
            raise LaunchError("the output is empty, so there is nothing to time")
        launcher = plan_launcher(device, device.modules.load(ptx), plan, operands.sizes)
        launcher(rotation.copies[0])
        with captured(device, launcher, rotation) as graph:
            return Timing(*time_graph(device, graph), rotation.cold)


def time_graph(device: CudaDevice, graph: Graph) -> tuple[float, float]:
    """The milliseconds of one run, and their spread."""
    warm_up, replays = (math.ceil(length / graph.replay_ms) for length in (_WARM_UP_MS, _SAMPLE_MS))
    _, *samples = _sample(device, [(graph.executable, count) for count in (warm_up, *[replays] * _SAMPLES)])
    return median_and_spread([sample / (replays * graph.runs) for sample in samples])


def time_interleaved(
    device: CudaDevice,
    graphs: Sequence[Graph],
    total_ms: float,
    rounds: int,
    meanwhile: Callable[[], object] | None = None,
) -> list[list[float]]:
    """For each graph, the milliseconds of one run in each round. The graphs take turns, in an order that rotates.

    Half as many rounds again come first, as a warm-up. `meanwhile` is called with the GPU warm and still busy.
    """
    count, warm_up = len(graphs), rounds // 2
    turn_ms = total_ms / ((warm_up + rounds) * count)
    replays = [max(1, round(turn_ms / graph.replay_ms)) for graph in graphs]
    order = [(first + step) % count for first in range(warm_up + rounds) for step in range(count)]
    times = _sample(device, [(graphs[index].executable, replays[index]) for index in order], meanwhile)
    samples: list[list[float]] = [[] for _ in graphs]
    for index, time in list(zip(order, times, strict=True))[warm_up * count :]:
        samples[index].append(time / (replays[index] * graphs[index].runs))
    return samples


def median_and_spread(samples: Sequence[float]) -> tuple[float, float]:
    """The spread is the interquartile range over the median."""
    low, median, high = statistics.quantiles(samples, n=4)
    return median, (high - low) / median


def plan_launcher(
    device: CudaDevice, module: Module, plan: Plan, sizes: Sizes, scratch: Addresses | None = None
) -> Launcher:
    def launch(addresses: Addresses) -> None:
        for call in plan.calls(sizes, {**addresses, **(scratch or {})}):
            device.launch(module, call)

    return launch


@contextmanager
def rotated(device: CudaDevice, placements: Mapping[str, Placement]) -> Iterator[Rotation]:
    """Scratch is not copied: a caller would reuse it too."""
    layouts = {name: each.layout for name, each in placements.items() if each.layout.tensor.role != "scratch"}
    footprint = max(1, sum(layout.payload for layout in layouts.values()))
    count = min(_MOST_COPIES, ceil_div(2 * device.l2_size, footprint))
    count = min(count, max(1, device.memory // 4 // max(1, sum(layout.size for layout in layouts.values()))))
    with ExitStack() as cleanup:
        copies = {name: _copies(device, cleanup, placements[name], count) for name in layouts}
        fixed = {name: each.address for name, each in placements.items()}
        yield Rotation(
            [fixed | {name: at[index] for name, at in copies.items()} for index in range(count)],
            count * footprint >= 2 * device.l2_size,
        )


def _copies(device: CudaDevice, cleanup: ExitStack, placement: Placement, count: int) -> list[int]:
    """The addresses of `count` instances of a tensor, itself the first."""
    layout = placement.layout
    pitch = ceil_div(layout.size, BUFFER_ALIGNMENT) * BUFFER_ALIGNMENT
    arena = device.allocate(f"copies of {layout.tensor.name}", pitch * (count - 1))
    cleanup.callback(device.free, arena)
    bases = [arena + index * pitch for index in range(count - 1)]
    for base in bases if layout.size else ():
        device.driver.call("cuMemcpyDtoD", base, placement.base, layout.size)
    return [base + layout.start for base in (placement.base, *bases)]


@contextmanager
def captured(device: CudaDevice, launcher: Launcher, rotation: Rotation) -> Iterator[Graph]:
    """A graph of runs round the copies, already replayed. Use the launcher first: a capture cannot load code."""
    driver, copies = device.driver, rotation.copies
    runs = copies * ceil_div(_FEWEST_RUNS, len(copies))
    device.synchronize()
    with ExitStack() as cleanup:
        mode = driver.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        driver.call("cuStreamBeginCapture", device.stream, mode)
        try:
            for addresses in runs:
                launcher(addresses)
        except BaseException:
            with suppress(DeviceError):  # a capture that was spoilt would report that, and not why
                driver.call("cuGraphDestroy", driver.call("cuStreamEndCapture", device.stream))
            raise
        graph = driver.call("cuStreamEndCapture", device.stream)
        cleanup.callback(driver.release, "cuGraphDestroy", graph)
        executable = driver.call("cuGraphInstantiate", graph, 0)
        cleanup.callback(driver.release, "cuGraphExecDestroy", executable)
        _, replay_ms = _sample(device, [(executable, 1)] * 2)  # the first replay also uploads the graph
        yield Graph(executable, len(runs), max(replay_ms, _SHORTEST_MS))


def _sample(
    device: CudaDevice, turns: Sequence[tuple[Any, int]], meanwhile: Callable[[], object] | None = None
) -> list[float]:
    """Milliseconds for each turn: so many replays of a graph. All is queued at once, so the GPU never waits."""
    driver = device.driver
    with ExitStack() as cleanup:
        events = []
        for _ in range(len(turns) + 1):
            events.append(driver.call("cuEventCreate", 0))
            cleanup.callback(driver.release, "cuEventDestroy", events[-1])
        driver.call("cuEventRecord", events[0], device.stream)
        for (executable, replays), event in zip(turns, events[1:], strict=True):
            for _ in range(replays):
                driver.call("cuGraphLaunch", executable, device.stream)
            driver.call("cuEventRecord", event, device.stream)
        if meanwhile:
            driver.call("cuEventSynchronize", events[len(events) * 2 // 3])
            meanwhile()
        device.synchronize()
        return [driver.elapsed_ms(start, end) for start, end in pairwise(events)]
