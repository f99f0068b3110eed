"""A workload's operands on the GPU.

Each input is a random pattern of modest length, repeated by the GPU. So the host neither makes nor sends gigabytes,
and still knows every element.
"""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack

import numpy as np

from ptxgen.cuda import CudaDevice
from ptxgen.cuda.timing import rotated
from ptxgen.plan import Plan, Tensor
from ptxgen.plan.arrays import Array
from ptxgen.plan.device import Finding
from ptxgen.plan.expr import Sizes
from ptxgen.plan.operands import Operands
from ptxgen.plan.placement import Layout, Placement


class Stage:
    """`patterns` has a flat array for each tensor that is read. No stride should be a multiple of its length."""

    def __init__(
        self,
        gpu: CudaDevice,
        tensors: Iterable[Tensor],
        sizes: Sizes,
        patterns: Mapping[str, Array],
        cleanup: ExitStack,
        offsets: Mapping[str, int] | None = None,
    ) -> None:
        self.gpu, self.patterns, self._cleanup = gpu, patterns, cleanup
        self._workspace = Operands(gpu, (), sizes, {})
        self.sizes = self._workspace.sizes
        self.placements = {each.name: self.place(each, (offsets or {}).get(each.name, 0)) for each in tensors}
        for name in patterns:
            self._fill(name)
        self.rotation = cleanup.enter_context(rotated(gpu, self.placements))
        self.addresses = self.rotation.copies[0]

    @property
    def accumulates(self) -> bool:
        """Whether a run reads the output of the run before."""
        return any(self.placements[name].layout.tensor.role != "input" for name in self.patterns)

    def place(self, tensor: Tensor, offset: int = 0) -> Placement:
        placement = Placement(self.gpu, Layout(tensor, self.sizes, offset))
        self._cleanup.callback(self.gpu.free, placement.base)
        return placement

    def scratch(self, plan: Plan, cleanup: ExitStack) -> dict[str, int]:
        return {name: each.address for name, each in cleanup.enter_context(self._workspace.prepared(plan)).items()}

    def run(self, plan: Plan, ptx: str, **others: Placement) -> list[Finding]:
        """Run a helper kernel on the first copy of the operands, and on other tensors."""
        addresses = {**self.addresses, **{name: each.address for name, each in others.items()}}
        return self.gpu.run(ptx, plan.calls(self.sizes, addresses))

    def reset_outputs(self) -> None:
        for name, placement in self.placements.items():
            if placement.layout.tensor.role != "input":
                self.gpu.poison(placement.base)
                if name in self.patterns:
                    self._fill(name)

    def inputs_are_intact(self) -> bool:
        """It reads them all back, so it is for after a failure."""
        for name, pattern in self.patterns.items():
            placement = self.placements[name]
            if placement.layout.tensor.role == "input":
                found = self.gpu.download(placement.address, placement.layout.size - placement.layout.start)
                if not np.array_equal(found, np.resize(pattern.view(np.uint8), found.size)):
                    return False
        return True

    def elements(self, name: str, indices: Iterable[Array]) -> Array:
        """An input as it was filled, at every combination of the indices given for each axis."""
        layout, pattern = self.placements[name].layout, self.patterns[name]
        steps = (stride // layout.dtype.itemsize for stride in layout.strides)
        places = sum(index * step for index, step in zip(np.ix_(*indices), steps, strict=True))
        return np.asarray(pattern[places % len(pattern)])

    def _fill(self, name: str) -> None:
        placement = self.placements[name]
        size = placement.layout.size - placement.layout.start
        first = self.patterns[name].view(np.uint8)[:size]
        self.gpu.upload(placement.address, first)
        filled = len(first)
        while filled < size:
            more = min(filled, size - filled)
            self.gpu.driver.call("cuMemcpyDtoD", placement.address + filled, placement.address, more)
            filled += more
