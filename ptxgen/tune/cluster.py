"""Workers on a Ray cluster. Each is an actor that holds a worker process, so faults are handled as they are locally."""

import logging
import os
from typing import Any, Self, TypeVar

from ptxgen.common.extras import install_hint
from ptxgen.common.files import last_line
from ptxgen.common.workers import Ending, JobError, OutOfTime, StartError
from ptxgen.errors import DeviceError
from ptxgen.tune.runners import worker_on
from ptxgen.tune.worker_pool import DeviceWorker, Job

T = TypeVar("T")
_MOST_EMULATORS = 16
_PLACEMENT = 60.0  # seconds for the cluster to find an actor a place
_GRACE = 180.0  # beyond a job's own limit, for starting a process and for the network


class _Host:
    """Runs on the cluster. Ray shows it only its own GPU."""

    def __init__(self, gpu: bool) -> None:
        self._worker = worker_on(0 if gpu else None)

    def call(self, job: Job[Any], limit: float) -> tuple[Ending | str, Any]:
        try:
            return "result", self._worker.call(job, limit)
        except JobError as error:
            return error.ending, (str(error), error.raised)
        except StartError as error:
            return "gone", str(error)

    def placed(self) -> None:
        """Returns once the actor exists."""


class _Actor:
    """Started when needed, and replaced when it or its machine is lost."""

    def __init__(self, ray: Any, gpu: bool) -> None:
        self._ray, self._gpu = ray, gpu
        self._handle: Any = None
        self._closed = False

    def call(self, job: Job[T], limit: float) -> T:
        ray, placed = self._ray, self._handle is not None
        try:
            if not placed and not self._closed:
                self._handle = ray.remote(num_cpus=1, num_gpus=int(self._gpu))(_Host).remote(self._gpu)
                ray.get(self._handle.placed.remote(), timeout=_PLACEMENT)
                placed = True
            if self._closed:
                raise OutOfTime
            ending, value = ray.get(self._handle.call.remote(job, limit), timeout=limit + _GRACE)
        except ray.exceptions.RayError as error:
            if self._closed:
                raise OutOfTime from None
            self._stop()
            cause = last_line(str(error))
            raise (JobError("crashed", f"its Ray worker was lost: {cause}") if placed else StartError(cause)) from None
        if ending == "result":
            result: T = value
            return result
        raise StartError(value) if ending == "gone" else JobError(ending, *value)

    def close(self) -> None:
        self._closed = True
        self._stop()

    def _stop(self) -> None:
        if self._handle is not None:
            self._ray.kill(self._handle)
        self._handle = self._handle if self._closed else None


class Cluster:
    """`address` is as `ray.init` takes it. `local` starts a cluster of this machine alone, on loopback."""

    def __init__(self, address: str) -> None:
        self._address, self._actors = address, list[_Actor]()

    def __enter__(self) -> Self:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        if self._address == "local":
            os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # this keeps it to loopback on Linux too
        try:
            import ray
        except ImportError as error:
            raise DeviceError(f"--ray needs Ray; {install_hint('ray')}") from error
        own = {"include_dashboard": False, "object_store_memory": 1 << 28} if self._address == "local" else {}
        try:
            ray.init(self._address, logging_level=logging.ERROR, log_to_driver=False, **own)
        except (OSError, ValueError, RuntimeError) as error:
            raise DeviceError(f"cannot use the Ray cluster at {self._address!r}: {error}") from error
        self._ray = ray
        return self

    def __exit__(self, *_: object) -> None:
        for actor in self._actors:
            actor.close()
        self._ray.shutdown()

    def workers(self, gpus: bool) -> list[DeviceWorker]:
        """One for each GPU that is free, or else for each core."""
        free = self._ray.available_resources()
        actors = [
            _Actor(self._ray, gpus)
            for _ in range(int(free.get("GPU", 0) if gpus else min(free.get("CPU", 0), _MOST_EMULATORS)))
        ]
        self._actors += actors
        return list(actors)
