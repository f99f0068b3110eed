"""Which cases a device runs for a kernel, and which of the spec's shapes are too large for it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from ptxgen.cuda import CudaDevice
from ptxgen.emulator.global_memory import MAX_RESIDENT, MAX_SPAN, PAGE
from ptxgen.opdef import Candidate, Case, Op, Shape
from ptxgen.opdef.registry import definition_of
from ptxgen.plan import Tensor, ceil_div
from ptxgen.plan.device import Device
from ptxgen.plan.placement import Layout
from ptxgen.spec.emit import Emitted

DEFAULT_EFFORT = 4.0
# Nominal seconds, so that the same shapes run on every machine: for an instruction of a wave of 128 warps, for each
# warp in it, and for an element of an operand.
_PER_INSTRUCTION, _PER_WARP, _PER_ELEMENT, _WAVE = 40e-6, 2.4e-6, 0.15e-6, 128
_SETUP = 600  # instructions outside the main loop
_MOST_REFERENCE_ELEMENTS = 2**31  # 16 GiB of float64 on the host


@dataclass(frozen=True)
class Selection:
    cases: list[Case]
    skipped: dict[Shape, str]  # with the reason


def select_cases(kernel: Emitted, device: Device, effort: float = DEFAULT_EFFORT) -> Selection:
    """The emulator takes the spec's shapes in order, as far as about `effort` seconds go."""
    candidate, op, tensors = kernel.candidate, kernel.candidate.op, kernel.plan.tensors.values()
    on_gpu, cases, skipped = isinstance(device, CudaDevice), dict[Shape, Case](), {}

    def take(purpose: str, shape: Shape) -> str | None:
        nonlocal effort
        seconds = 0.0 if on_gpu or shape in cases else emulated_seconds(candidate, shape)
        if reason := does_not_fit(op, tensors, shape, device):
            return reason
        if seconds > effort:
            return f"too large for the emulator: it needs an effort of {math.ceil(seconds):,}"
        effort -= seconds
        cases.setdefault(shape, Case(purpose, op, shape))
        return None

    for shape in kernel.shapes:
        if reason := take("the spec's shape", shape):
            skipped[shape] = reason
    for shape in skipped:
        stand_in = definition_of(op).test_cases.stand_in(candidate, shape)
        take(stand_in.purpose, stand_in.shape)
    return Selection([*cases.values(), *edge_cases(candidate, next(iter(kernel.shapes), None), not on_gpu)], skipped)


def edge_cases(candidate: Candidate, like: Shape | None = None, far: bool = True) -> list[Case]:
    """`like` gives the keys of a shape that are no sizes."""
    definition = definition_of(candidate.op)
    return definition.test_cases.edge_cases(candidate, like or definition.shape(), far)


def does_not_fit(op: Op, tensors: Iterable[Tensor], shape: Shape, device: Device) -> str | None:
    """Why the device or the host has no room for a shape, if that is so."""
    layouts = [Layout(tensor, op.sizes(shape), shape.offsets.get(tensor.name, 0)) for tensor in tensors]
    if _elements(op, shape) > _MOST_REFERENCE_ELEMENTS:
        return "its float64 reference would not fit the host"
    if isinstance(device, CudaDevice):
        needed = sum(layout.size for layout in layouts)
        return (
            f"it takes {needed / 2**30:,.1f} GiB, too much for {device.name}" if needed > 0.8 * device.memory else None
        )
    if any(layout.size > MAX_SPAN or layout.touched(PAGE) > MAX_RESIDENT // 4 for layout in layouts):
        return "too large for the emulator: with their padding, its operands take too much memory"
    return None


def _elements(op: Op, shape: Shape) -> int:
    return sum(math.prod(Layout(tensor, op.sizes(shape)).shape) for tensor in op.tensors)


def emulated_seconds(candidate: Candidate, shape: Shape) -> float:
    op = candidate.op
    warps, instructions = definition_of(op).test_cases.emulated_work(candidate, shape)
    instructions += _SETUP
    return (
        instructions * (ceil_div(warps, _WAVE) * _PER_INSTRUCTION + warps * _PER_WARP)
        + _elements(op, shape) * _PER_ELEMENT
    )
