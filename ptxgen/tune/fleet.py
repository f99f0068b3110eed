"""Finding the workers that `--device` and `--ray` allow, and making a pool of those that are alike."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from operator import methodcaller
from typing import Self

from ptxgen.common.provenance import source_hash
from ptxgen.common.workers import JobError, ProcessPool, StartError
from ptxgen.cuda.driver import Driver
from ptxgen.errors import DeviceError
from ptxgen.ptx.targets import Target
from ptxgen.tune.runners import DeviceInfo, worker_on
from ptxgen.tune.worker_pool import PATIENCE, DeviceWorker, WorkerPool
from ptxgen.verify.devices import parse_device

_MOST_EMULATORS = 4  # on this machine: only the few candidates that are confirmed take long


class Fleet:
    """With `auto`, a target that no GPU can run gets emulators. `notes` says which workers are left out, and why."""

    def __init__(self, device: str = "auto", ray: str | None = None) -> None:
        self._kind, self._ordinal = parse_device(device)
        self._address, self._open, self.notes = ray, ExitStack(), list[str]()
        self._no_gpu = "as asked"
        self._pools: dict[bool, list[WorkerPool]] = {}

    def __enter__(self) -> Self:
        with ExitStack() as opening:
            self._builders = opening.enter_context(ProcessPool())
            self._cluster = None
            if self._address is not None:
                from ptxgen.tune.cluster import Cluster

                self._cluster = opening.enter_context(Cluster(self._address))
            self._open = opening.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def pick(self, target: Target) -> tuple[WorkerPool, str]:
        """The largest pool that can run code of `target`, and a line that says what it is."""
        pools = [] if self._kind == "emulator" else self._started_pools(gpus=True)
        reason, where = self._no_gpu, "" if self._cluster is None else " of the Ray cluster"
        for pool in pools:
            assert pool.device_info.model
            assert pool.device_info.capability
            if target.runs_on(pool.device_info.capability):
                idle = sum(other.size for other in pools) - pool.size
                others = f"; {idle} of another model or driver stay idle" if idle else ""
                return pool, f"{pool.size} {pool.device_info.model.name}{where}{others}"
            reason = f"{pool.device_info.model.name} cannot run {target.name} code"
        if self._kind == "cuda":
            raise DeviceError(f"cannot use cuda{'' if self._ordinal is None else f':{self._ordinal}'}: {reason}")
        for pool in self._started_pools(gpus=False):
            return pool, f"the emulator, in {pool.size} workers{where} ({reason})"
        raise DeviceError(f"no worker could be started: {self._no_gpu}")

    def _started_pools(self, gpus: bool) -> list[WorkerPool]:
        if gpus not in self._pools:
            workers, alike = self._workers(gpus), defaultdict[DeviceInfo, list[DeviceWorker]](list)
            with ThreadPoolExecutor(max(1, len(workers))) as threads:
                for worker, device_info in zip(workers, threads.map(self._device_info, workers), strict=True):
                    if device_info:
                        alike[device_info].append(worker)
            pools = (WorkerPool(device_info, each, self._builders) for device_info, each in alike.items())
            self._pools[gpus] = sorted(pools, key=lambda pool: -pool.size)
        return self._pools[gpus]

    def _workers(self, gpus: bool) -> list[DeviceWorker]:
        if self._cluster is not None:
            if gpus and self._ordinal is not None:
                raise DeviceError("Ray deals out the GPUs, so with --ray the device cannot have a number")
            workers = self._cluster.workers(gpus)
            self._no_gpu = self._no_gpu if workers else f"the cluster has no free {'GPU' if gpus else 'core'}"
            return workers
        ordinals = self._ordinals() if gpus else [None] * min(self._builders.size, _MOST_EMULATORS)
        return [self._open.enter_context(worker_on(ordinal)) for ordinal in ordinals]

    def _ordinals(self) -> list[int]:
        try:
            return [self._ordinal] if self._ordinal is not None else list(range(Driver().call("cuDeviceGetCount")))
        except DeviceError as error:
            self._no_gpu = str(error)
            return []

    def _device_info(self, worker: DeviceWorker) -> DeviceInfo | None:
        try:
            device_info: DeviceInfo = worker.call(methodcaller("device_info"), PATIENCE)
        except (JobError, StartError) as error:
            self._no_gpu = str(error)
        else:
            if device_info.source == source_hash():
                return device_info
            self._no_gpu = "it has another version of ptxgen; install the same one on every machine"
        self.notes.append(f"a worker was left out: {self._no_gpu}")
        return None
