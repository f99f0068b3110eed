"""The workers of a tuning: lanes that each have a device, and builders that run ahead of them on the other cores."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Queue
from typing import Any, Protocol, TypeVar

from ptxgen.cuda.modules import architecture
from ptxgen.errors import DeviceError, KernelFault
from ptxgen.kernels import Candidate
from ptxgen.kernels.gpus import Gpu, typical_gpu
from ptxgen.ops import Shape
from ptxgen.ptx.targets import DEFAULT_TARGET, Target, target_for
from ptxgen.tune.build import Built, build
from ptxgen.tune.runners import Runner, Station
from ptxgen.tune.trial import Basis
from ptxgen.workers import JobError, StartError, described

T = TypeVar("T")
Job = Callable[[Runner], T]
_KEPT_BUILDS = 64
PATIENCE = 3600.0  # seconds, for what no candidate can hold up, such as a large reference


class Lane(Protocol):
    """A `Worker`, or something like one. It raises a StartError if it is gone for good."""

    def call(self, job: Job[T], limit: float) -> T: ...


class Builders(Protocol):
    def submit(self, job: Callable[[], T], /) -> Future[T]: ...


class OwnProcess:
    """A lane for a device that the caller has opened. It has no time limit, and is gone after a crash."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def call(self, job: Job[T], limit: float) -> T:
        try:
            self._runner.check()
        except KernelFault as fault:
            raise StartError(f"the GPU's context was lost: {fault}") from None
        return _blaming(job, self._runner)


class Crew:
    """All its lanes have equal stations. `make` builds a candidate, and must pickle if the builders are processes."""

    def __init__(
        self,
        station: Station,
        lanes: Sequence[Lane],
        builders: Builders,
        make: Callable[[Candidate, Shape, str | None], Built] = build,
    ) -> None:
        self.station, self.size, self._builders, self._make = station, len(lanes), builders, make
        self.source = station.source if make is build else None  # which alone decides a candidate's code
        self._builds: OrderedDict[object, Future[Built]] = OrderedDict()
        self._lanes, self._lock = list(lanes), threading.Lock()
        self._idle: Queue[Lane | DeviceError] = Queue()
        for lane in lanes:
            self._idle.put(lane)

    @property
    def target(self) -> Target:
        return target_for(self.station.capability) if self.station.capability else DEFAULT_TARGET

    def model(self, target: Target) -> Gpu:
        return self.station.model or typical_gpu(target)

    def basis(self, target: Target) -> Basis:
        return Basis(self.station.model is not None, self.model(target).name, self.station.driver)

    def build(self, candidate: Candidate, shape: Shape, assemble: bool = True) -> Future[Built]:
        """The latest builds are kept, since a leader is raced and confirmed after its trial."""
        capability, target = self.station.capability, candidate.target.name
        arch = architecture(capability, target) if capability else target
        with self._lock:
            built = self._builds.pop(key := (candidate, shape, assemble), None)
            if built is None or (built.done() and (built.cancelled() or built.exception())):
                built = self._builders.submit(
                    partial(_blaming, self._make, candidate, shape, arch if assemble else None)
                )
            self._builds[key] = built
            if len(self._builds) > _KEPT_BUILDS:
                self._builds.popitem(last=False)
        return built

    def run(self, job: Job[T], limit: float = PATIENCE, first: Job[Any] | None = None) -> T:
        """On the next free lane, from any thread. Only `job` is ever blamed with a JobError, not what goes `first`."""
        for _ in range(2):  # a process may have been killed from outside, so a job that loses one has another try
            try:
                return self._on_a_lane(job, limit, first)
            except JobError as error:
                failure = error
                if error.ending != "crashed" or error.raised:
                    break
        raise failure

    def clear(self) -> None:
        def clear_one(lane: Lane) -> None:
            with suppress(JobError, StartError):
                lane.call(_cleared, PATIENCE)

        with ThreadPoolExecutor(self.size) as threads:
            list(threads.map(clear_one, self._lanes))

    def _on_a_lane(self, job: Job[T], limit: float, first: Job[Any] | None) -> T:
        while True:
            lane: Lane | DeviceError | None = self._idle.get()
            try:
                if lane is None or isinstance(lane, DeviceError):
                    raise DeviceError(str(lane))
                self._prepare(lane, first)
                return lane.call(partial(_at, self.station, job), limit)
            except StartError as error:
                lane = self._retire(lane, error)
            finally:
                if lane is not None:
                    self._idle.put(lane)

    def _prepare(self, lane: Lane, first: Job[Any] | None) -> None:
        failure = None
        for _ in range(2):
            try:
                lane.call(partial(_at, self.station, first or _nothing), PATIENCE)
            except JobError as error:
                failure = error
            else:
                return
        raise StartError(str(failure))

    def _retire(self, lane: Any, cause: StartError) -> DeviceError | None:
        """After the last lane, an error takes its place, for every thread that waits for one."""
        with self._lock:
            self._lanes.remove(lane)
            return None if self._lanes else DeviceError(f"no worker is left: {cause}")


def _blaming(job: Callable[..., T], *arguments: Any) -> T:
    """In a thread, an exception is told as a worker would tell it."""
    try:
        return job(*arguments)
    except Exception as error:
        raise JobError(*described(error)) from None


def _at(station: Station, job: Job[T], runner: Runner) -> T:
    if runner.station() != station:  # a replaced worker may have come up elsewhere
        raise StartError(f"a worker has {runner.station()}, not {station}")
    return job(runner)


def _nothing(runner: Runner) -> None:
    """Enough to start a lane."""


def _cleared(runner: Runner) -> None:
    runner.clear()
