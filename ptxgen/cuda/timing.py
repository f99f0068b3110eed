"""How long a plan takes on a GPU.

Launches are replayed from a CUDA graph, so that the host is not timed, and go round copies of the operands that
together are twice the size of L2, so that the cache is not. Every launch of the plan counts.
"""

import math
import statistics
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from ptxgen.cuda.device import CudaDevice
from ptxgen.errors import LaunchError
from ptxgen.plan import Call, Plan, ceil_div
from ptxgen.plan.device import BUFFER_ALIGNMENT
from ptxgen.plan.operands import Operands
from ptxgen.plan.placement import Placement

_MOST_COPIES = 1024
_FEWEST_RUNS = 8  # in one graph, so that the gap between replays is a small part of each
_WARM_UP_MS, _SAMPLE_MS, _SAMPLES = 50.0, 2.0, 15


@dataclass(frozen=True)
class Timing:
    median_ms: float  # of one run of the plan
    spread: float  # the samples' interquartile range over their median
    cold: bool  # false if the operands are so small that their copies fit in L2


def time_plan(device: CudaDevice, operands: Operands, plan: Plan, ptx: str) -> Timing:
    with operands.prepared(plan) as placements, ExitStack() as cleanup:
        # Scratch is not rotated: a caller would reuse it too.
        rotated = {name: each for name, each in placements.items() if each.layout.tensor.role != "scratch"}
        footprint = max(1, sum(each.layout.payload for each in rotated.values()))
        copies = min(_MOST_COPIES, ceil_div(2 * device.l2_size, footprint))
        copies = min(copies, max(1, device.memory // 4 // max(1, sum(each.layout.size for each in rotated.values()))))
        addresses = {name: _copies(device, cleanup, each, copies) for name, each in rotated.items()}
        fixed = {name: each.address for name, each in placements.items()}
        runs = copies * ceil_div(_FEWEST_RUNS, copies)
        calls = [
            call
            for run in range(runs)
            for call in plan.calls(operands.sizes, fixed | {name: at[run % copies] for name, at in addresses.items()})
        ]
        if not calls:
            raise LaunchError("the output is empty, so there is nothing to time")
        graph = cleanup.enter_context(_captured(device, ptx, calls))
        # The first replay also uploads the graph.
        replay_ms = max(_sample(device, graph, warm_up=1, replays=1, samples=1)[0], 1e-3)
        replays = math.ceil(_SAMPLE_MS / replay_ms)
        samples = _sample(device, graph, math.ceil(_WARM_UP_MS / replay_ms), replays, _SAMPLES)
    low, median, high = statistics.quantiles([sample / (replays * runs) for sample in samples], n=4)
    return Timing(median, (high - low) / median, copies * footprint >= 2 * device.l2_size)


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
def _captured(device: CudaDevice, ptx: str, calls: Sequence[Call]) -> Iterator[Any]:
    driver, module = device.driver, device.modules.load(ptx)
    for call in {call.entry: call for call in calls}.values():  # loading an entry is no work for a capture
        device.launch(module, call)
    driver.call("cuStreamSynchronize", device.stream)
    with ExitStack() as cleanup:
        mode = driver.api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        driver.call("cuStreamBeginCapture", device.stream, mode)
        try:
            for call in calls:
                device.launch(module, call)
        finally:
            graph = driver.call("cuStreamEndCapture", device.stream)
            cleanup.callback(driver.release, "cuGraphDestroy", graph)
        executable = driver.call("cuGraphInstantiate", graph, 0)
        cleanup.callback(driver.release, "cuGraphExecDestroy", executable)
        yield executable


def _sample(device: CudaDevice, graph: Any, warm_up: int, replays: int, samples: int) -> list[float]:
    """Milliseconds for each sample. All is queued at once behind the warm-up, so the GPU never waits for the host."""
    driver = device.driver
    with ExitStack() as cleanup:
        events = []
        for _ in range(samples + 1):
            events.append(driver.call("cuEventCreate", 0))
            cleanup.callback(driver.release, "cuEventDestroy", events[-1])
        for index, event in enumerate(events):
            for _ in range(replays if index else warm_up):
                driver.call("cuGraphLaunch", graph, device.stream)
            driver.call("cuEventRecord", event, device.stream)
        driver.call("cuStreamSynchronize", device.stream)
        return [driver.call("cuEventElapsedTime", start, end) for start, end in pairwise(events)]
