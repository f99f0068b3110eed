"""Finding the workers that `--device` and `--ray` allow, and making a crew of those that are alike."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from operator import methodcaller
from typing import Self

from ptxgen.cuda.driver import Driver
from ptxgen.devices import parse_device
from ptxgen.errors import DeviceError
from ptxgen.provenance import source_hash
from ptxgen.ptx.targets import Target
from ptxgen.tune.crew import PATIENCE, Crew, Lane
from ptxgen.tune.runners import Runner, Station, runner_on
from ptxgen.workers import JobError, Pool, StartError, Worker

_MOST_EMULATORS = 4  # on this machine: only a few leaders take long


def worker_on(ordinal: int | None) -> Worker[Runner]:
    return Worker(partial(runner_on, ordinal), methodcaller("check"))


class Fleet:
    """With `auto`, a target that no GPU can run gets emulators. `notes` says which workers are left out, and why."""

    def __init__(self, device: str = "auto", ray: str | None = None) -> None:
        self._kind, self._ordinal = parse_device(device)
        self._address, self._open, self.notes = ray, ExitStack(), list[str]()
        self._no_gpu = "as asked"
        self._crews: dict[bool, list[Crew]] = {}

    def __enter__(self) -> Self:
        with ExitStack() as opening:
            self._builders = opening.enter_context(Pool())
            self._cluster = None
            if self._address is not None:
                from ptxgen.tune.cluster import Cluster

                self._cluster = opening.enter_context(Cluster(self._address))
            self._open = opening.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def pick(self, target: Target) -> tuple[Crew, str]:
        """The largest crew that can run code of `target`, and a line that says what it is."""
        crews = [] if self._kind == "emulator" else self._hired(gpus=True)
        reason, where = self._no_gpu, "" if self._cluster is None else " of the Ray cluster"
        for crew in crews:
            assert crew.station.model
            assert crew.station.capability
            if target.runs_on(crew.station.capability):
                idle = sum(other.size for other in crews) - crew.size
                others = f"; {idle} of another model or driver stay idle" if idle else ""
                return crew, f"{crew.size} {crew.station.model.name}{where}{others}"
            reason = f"{crew.station.model.name} cannot run {target.name} code"
        if self._kind == "cuda":
            raise DeviceError(f"cannot use cuda{'' if self._ordinal is None else f':{self._ordinal}'}: {reason}")
        for crew in self._hired(gpus=False):
            return crew, f"the emulator, in {crew.size} workers{where} ({reason})"
        raise DeviceError(f"no worker could be started: {self._no_gpu}")

    def _hired(self, gpus: bool) -> list[Crew]:
        if gpus not in self._crews:
            lanes, alike = self._lanes(gpus), defaultdict[Station, list[Lane]](list)
            with ThreadPoolExecutor(max(1, len(lanes))) as threads:
                for lane, station in zip(lanes, threads.map(self._station, lanes), strict=True):
                    if station:
                        alike[station].append(lane)
            crews = (Crew(station, each, self._builders) for station, each in alike.items())
            self._crews[gpus] = sorted(crews, key=lambda crew: -crew.size)
        return self._crews[gpus]

    def _lanes(self, gpus: bool) -> list[Lane]:
        if self._cluster is not None:
            if gpus and self._ordinal is not None:
                raise DeviceError("Ray deals out the GPUs, so with --ray the device cannot have a number")
            lanes = self._cluster.lanes(gpus)
            self._no_gpu = self._no_gpu if lanes else f"the cluster has no free {'GPU' if gpus else 'core'}"
            return lanes
        ordinals = self._ordinals() if gpus else [None] * min(self._builders.size, _MOST_EMULATORS)
        return [self._open.enter_context(worker_on(ordinal)) for ordinal in ordinals]

    def _ordinals(self) -> list[int]:
        try:
            return [self._ordinal] if self._ordinal is not None else list(range(Driver().call("cuDeviceGetCount")))
        except DeviceError as error:
            self._no_gpu = str(error)
            return []

    def _station(self, lane: Lane) -> Station | None:
        try:
            station: Station = lane.call(methodcaller("station"), PATIENCE)
        except (JobError, StartError) as error:
            self._no_gpu = str(error)
        else:
            if station.source == source_hash():
                return station
            self._no_gpu = "it has another version of ptxgen; install the same one on every machine"
        self.notes.append(f"a worker was left out: {self._no_gpu}")
        return None
