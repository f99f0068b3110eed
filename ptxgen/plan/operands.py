"""Running a plan on host arrays, on any device."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Self

from ptxgen.errors import LaunchError
from ptxgen.plan.arrays import Array
from ptxgen.plan.device import Device, Finding
from ptxgen.plan.expr import SMS, Sizes
from ptxgen.plan.placement import Layout, Placement
from ptxgen.plan.plan import Plan
from ptxgen.plan.tensor import Tensor


@dataclass(frozen=True)
class Outcome:
    outputs: dict[str, Array]
    findings: list[Finding]


class Operands:
    """One problem's tensors on a device. Any number of plans can run on them, each from the same start."""

    def __init__(
        self,
        device: Device,
        tensors: Iterable[Tensor],
        sizes: Sizes,
        values: Mapping[str, Array],
        offsets: Mapping[str, int] | None = None,
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        """An input in `aliases` has no memory of its own: the output that it names starts with its values."""
        self._aliases = aliases or {}
        self.device, self._values = device, {**values, **{out: values[name] for name, out in self._aliases.items()}}
        self.sizes: Sizes = {SMS.name: getattr(device, "sms", SMS.value({})), **sizes}
        self.placements: dict[str, Placement] = {}
        with ExitStack() as allocations:
            for tensor in tensors:
                if tensor.role == "scratch" or tensor.name in self._aliases:
                    continue
                placement = self._place(allocations, Layout(tensor, sizes, (offsets or {}).get(tensor.name, 0)))
                self.placements[tensor.name] = placement
                if tensor.role == "input":
                    if tensor.name not in values:
                        raise LaunchError(f"no array was given for the input {tensor.name}")
                    placement.write(values[tensor.name])
            self._allocations = allocations.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._allocations.close()

    @property
    def accumulates(self) -> bool:
        """Whether a run reads the output of the run before."""
        return any(name in self._values for name in self._outputs())

    def reset_outputs(self) -> None:
        for name, placement in self._outputs().items():
            self.device.poison(placement.base)
            if name in self._values:
                placement.write(self._values[name])

    @contextmanager
    def prepared(self, plan: Plan) -> Iterator[dict[str, Placement]]:
        """Every tensor of `plan`, with the outputs restored and fresh scratch."""
        plan.check(self.sizes)
        self.reset_outputs()
        with ExitStack() as allocations:
            scratch = [Layout(tensor, self.sizes) for tensor in plan.tensors.values() if tensor.role == "scratch"]
            shared = {name: self.placements[out] for name, out in self._aliases.items()}
            yield (
                self.placements | shared | {layout.tensor.name: self._place(allocations, layout) for layout in scratch}
            )

    def run(self, plan: Plan, ptx: str) -> Outcome:
        with self.prepared(plan) as placements:
            addresses = {name: placement.address for name, placement in placements.items()}
            findings = self.device.run(ptx, plan.calls(self.sizes, addresses))
        return self.outcome(findings)

    def outcome(self, findings: list[Finding]) -> Outcome:
        """The outputs as they are now. Any write to their padding is added to the device's `findings`."""
        outputs = {}
        for name, placement in self._outputs().items():
            outputs[name], stray = placement.read()
            if stray is not None:
                findings.append(Finding("out-of-bounds", None, f"byte {stray} of {name} is padding, and was written"))
        return Outcome(outputs, findings)

    def inputs_are_intact(self) -> bool:
        inputs = (each for each in self.placements.values() if each.layout.tensor.role == "input")
        return all(each.read()[0].tobytes() == self._values[each.layout.tensor.name].tobytes() for each in inputs)

    def _outputs(self) -> dict[str, Placement]:
        return {name: each for name, each in self.placements.items() if each.layout.tensor.role != "input"}

    def _place(self, allocations: ExitStack, layout: Layout) -> Placement:
        placement = Placement(self.device, layout)
        allocations.callback(self.device.free, placement.base)
        return placement


def run_plan(device: Device, plan: Plan, sizes: Sizes, values: Mapping[str, Array]) -> Outcome:
    """Print `plan`, run the text on arrays given by tensor name, and return what it wrote."""
    plan.check(sizes)
    with Operands(device, plan.tensors.values(), sizes, values) as operands:
        return operands.run(plan, plan.ptx())
