"""Choosing between a GPU and the emulator."""

import re
from contextlib import ExitStack
from typing import Self

from ptxgen.cuda import CudaDevice
from ptxgen.cuda.driver import Driver
from ptxgen.emulator import Emulator
from ptxgen.errors import DeviceError, InputError
from ptxgen.plan.device import Device
from ptxgen.ptx.targets import Target


def parse_device(choice: str) -> tuple[str, int | None]:
    """auto, cuda or emulator, and the GPU's number if one is given."""
    if not re.fullmatch(r"auto|emulator|cuda(:[0-9]{1,4})?", choice.lower()):
        raise InputError(f"unknown device {choice!r}; choose from auto, cuda, cuda:N, emulator")
    kind, _, number = choice.lower().partition(":")
    return kind, int(number) if number else None


class Devices:
    """What `--device auto|cuda|cuda:N|emulator` allows. `auto` takes a GPU that can run the code, else the emulator."""

    def __init__(self, choice: str = "auto") -> None:
        kind, ordinal = parse_device(choice)
        self._insists, self._open = kind == "cuda", ExitStack()
        self._gpus: dict[int, CudaDevice] = {}
        self._ordinals: list[int] = []
        self._no_gpu = "as asked"
        if kind != "emulator":
            try:
                self._open.enter_context(Driver().context_kept())
                first = self._gpu(ordinal or 0)
                self._ordinals = list(range(first.driver.call("cuDeviceGetCount"))) if ordinal is None else [ordinal]
            except DeviceError as error:
                if self._insists:
                    raise DeviceError(f"cannot use {choice}: {error}") from error
                self._no_gpu = str(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def pick(self, target: Target, shared: int = 0) -> tuple[Device, str]:
        """A device for code of `target` that takes `shared` bytes, and a line that says which and why."""
        reason = self._no_gpu
        for ordinal in self._ordinals:
            gpu = self._gpu(ordinal)
            if not target.runs_on(gpu.capability):
                reason = f"{gpu.name} cannot run {target.name} code"
            elif shared > gpu.shared_per_block:
                reason = f"{gpu.name} gives a block {gpu.shared_per_block:,} bytes of shared memory, not {shared:,}"
            else:
                gpu.make_current()
                return gpu, f"{gpu.name} (cuda:{ordinal})"
        if self._insists:
            raise DeviceError(reason)
        return Emulator(), f"the emulator ({reason})"

    def _gpu(self, ordinal: int) -> CudaDevice:
        if ordinal not in self._gpus:
            self._gpus[ordinal] = self._open.enter_context(CudaDevice(ordinal))
        return self._gpus[ordinal]
