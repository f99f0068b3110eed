"""Which cases a device runs for a kernel, and which of the spec's shapes are too large for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ptxgen.cuda import CudaDevice
from ptxgen.kernels import Candidate
from ptxgen.kernels.family import Outline
from ptxgen.ops import Gemm, GemmShape
from ptxgen.plan import ceil_div
from ptxgen.plan.device import Device
from ptxgen.verify.cases import Case, awkward_cases, fitted

DEFAULT_EFFORT = 4.0
# Nominal seconds, so that the same shapes run on every machine: for an instruction of a wave of 128 warps, for each
# warp in it, and for an element of an operand.
_PER_INSTRUCTION, _PER_WARP, _PER_ELEMENT, _WAVE = 40e-6, 2.4e-6, 0.15e-6, 128
_SETUP = 600  # instructions outside the k loop
_MOST_REFERENCE_ELEMENTS = 2**31  # 16 GiB of float64 on the host


@dataclass(frozen=True)
class Selection:
    cases: list[Case]
    skipped: dict[GemmShape, str]  # with the reason


def select_cases(
    candidate: Candidate, shapes: Sequence[GemmShape], device: Device, effort: float = DEFAULT_EFFORT
) -> Selection:
    """The emulator takes a shape that it can run in about `effort` seconds."""
    op, outline, cases, skipped = candidate.op, candidate.outline(), [], {}
    on_gpu = isinstance(device, CudaDevice)
    for shape in shapes:
        if reason := too_large(op, outline, shape, device, effort):
            skipped[shape] = reason
            whole_k = fitted(op, GemmShape(min(shape.m, outline.tile[0]), min(shape.n, outline.tile[1]), shape.k))
            if not too_large(op, outline, whole_k, device, effort / 2):
                cases.append(Case("one tile with the spec's whole k", op, whole_k))
        else:
            cases.append(Case("the spec's shape", op, shape))
    return Selection([*dict.fromkeys(cases), *awkward_cases(op, outline, far=not on_gpu)], skipped)


def too_large(op: Gemm, outline: Outline, shape: GemmShape, device: Device, effort: float) -> str | None:
    elements = shape.batch * (shape.m * shape.k + shape.k * shape.n + shape.m * shape.n)
    if isinstance(device, CudaDevice):
        sizes = op.sizes(shape)
        needed = sum(tensor.span(sizes) for tensor in op.tensors)
        if needed > 0.8 * device.memory:
            return f"its operands take {needed / 2**30:,.1f} GiB, too much for {device.name}"
        return "its float64 reference would not fit the host" if elements > _MOST_REFERENCE_ELEMENTS else None
    m, n, k = outline.tile
    warps = ceil_div(shape.m, m) * ceil_div(shape.n, n) * shape.batch * outline.splits * outline.threads // 32
    instructions = ceil_div(shape.k, k * outline.splits) * outline.instructions + _SETUP
    seconds = instructions * (ceil_div(warps, _WAVE) * _PER_INSTRUCTION + warps * _PER_WARP) + elements * _PER_ELEMENT
    return (
        f"too large for the emulator, which would need an effort of {math.ceil(seconds):,}"
        if seconds > effort
        else None
    )
