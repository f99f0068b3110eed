"""Recording what one tensor-core instruction gives for special values, beside what the emulator gives."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from gpucheck.probes.probe import Answer, Probe, need
from gpucheck.probes.special_values import CONTROL, DotProduct, FloatFormat, cases
from gpucheck.probes.swizzled_rows import ROW, chunk, descriptor
from ptxgen.bench.kernel import Kernel
from ptxgen.bench.machine import Machine
from ptxgen.bench.worker import BenchWorker
from ptxgen.builder import Builder, Value, Var, tma, warp, warpgroup
from ptxgen.dtypes import DType, b32, bf16, e4m3, e5m2, f16, f32, pred, tf32, u32
from ptxgen.emulator import Emulator
from ptxgen.errors import DeviceError, Unavailable
from ptxgen.plan import Plan, Symbol, Tensor
from ptxgen.plan.arrays import Array
from ptxgen.plan.device import Device
from ptxgen.plan.operands import Operands
from ptxgen.ptx.availability import lacking_target
from ptxgen.ptx.targets import Target

FOLDER, VERSION = "results/tensor-cores", 1
_BLOCKS = Symbol("blocks")
_EACH, _WORDS = 8, 8  # cases to a block; words of k


@dataclass(frozen=True)
class Form:
    instruction: str  # mma.sync or wgmma
    operands: DType
    accumulator: DType

    def __str__(self) -> str:
        return f"{self.instruction}-{self.operands}-{self.accumulator}"

    @property
    def opcode(self) -> str:
        k, types = warp.mma_k(self.operands), f"{self.accumulator}.{self.operands}.{self.operands}"
        if self.instruction == "wgmma":
            return f"wgmma.mma_async.sync.aligned.m64n8k{k}.{types}"
        return f"mma.sync.aligned.m16n8k{k}.row.col.{types}.{self.accumulator}"

    def plan(self, target: Target) -> Plan:
        """Case i of a block is row i of a and column i of b, so the answers lie on the diagonal."""
        b = Builder("dot_products", target, warpgroup.SIZE if self.instruction == "wgmma" else warp.SIZE)
        row, quarter = b.thread.x // 4 % _EACH, b.thread.x % 4
        case, count = b.block.x * _EACH + row, _BLOCKS * _EACH
        starts = (b.tensor(Tensor.dense(name, u32, (count, _WORDS))).pointer(case, quarter) for name in "ab")
        left, right = ([(start + half).load(b32) for half in (0, 16)] for start in starts)
        c = b.tensor(Tensor.dense("c", u32, [count]))[case]
        if self.accumulator == f16:
            accumulators = [b.var(b32, (c * 0x10001).view(b32)) for _ in range(2)]
        else:
            accumulators = [b.var(f32, c.view(f32)) for _ in range(4)]
        if self.instruction == "wgmma":
            self._wgmma(b, accumulators, left, right)
        else:
            b.emit(self.opcode, accumulators, [left[0], left[0], left[1], left[1]], right, accumulators)
        if self.accumulator == f16:
            d = accumulators[0].view(u32) >> row % 2 * 16 & 0xFFFF
        else:
            d = b.select(row % 2 == 0, accumulators[0].view(u32), accumulators[1].view(u32))
        with b.if_((quarter == row // 2) & (b.thread.x < warp.SIZE)):
            b.tensor(Tensor.dense("d", u32, [count], "output"))[case] = d
        return Plan(b.launch(_BLOCKS))

    def _wgmma(self, b: Builder, accumulators: Sequence[Var], left: Sequence[Value], right: Sequence[Value]) -> None:
        tiles = [b.shared(warpgroup.MMA_M * ROW, tma.SWIZZLE_PERIOD) for _ in range(2)]
        for (tile, words), top, half in product(zip(tiles, (left, right), strict=True), (0, 32), range(2)):
            (chunk(tile, b.thread.x // 4 + top, half) + b.thread.x % 4 * u32.size).store(words[half])
        tma.fence_shared(b)
        b.barrier()
        operands = *(descriptor(b, tile) for tile in tiles), b.constant(pred, 1)
        warpgroup.fence(b)
        b.emit(self.opcode, accumulators, *operands, 1, 1, *[0, 0] * (self.operands.size == 2))
        warpgroup.commit(b)
        warpgroup.wait(b)


def dot_products(device: Device, plan: Plan, ptx: str, vectors: Mapping[str, Array]) -> Array:
    """The bits of `d` for the `a`, `b` and `c` of a recording."""
    count, c = len(vectors["c"]), vectors["c"]
    words = {name: vectors[name].view(np.uint32) for name in "ab"} | {"c": c.astype(np.uint32)}
    padded = {name: np.resize(each, (count + -count % _EACH, *each.shape[1:])) for name, each in words.items()}
    with Operands(device, plan.tensors.values(), {_BLOCKS.name: len(padded["c"]) // _EACH}, padded) as operands:
        outcome = operands.run(plan, ptx)
    if outcome.findings:
        raise DeviceError(f"{device.name}: {outcome.findings[0]}")
    return outcome.outputs["d"][:count].astype(c.dtype)


@dataclass(frozen=True)
class MmaRun:
    form: Form
    kernel: Kernel
    vectors: dict[str, Array]  # all but the GPU's answers


def build(form: Form, machine: Machine, length: float) -> MmaRun:
    need(machine, "wgmma" if form.instruction == "wgmma" else "mma.k16")
    if lacking_target(form.opcode, machine.target):
        raise Unavailable(f"{machine.model.name} has no {form.opcode}")
    plan, operands, accumulator = form.plan(machine.target), FloatFormat(form.operands), FloatFormat(form.accumulator)
    kernel = Kernel.of(plan, plan.ptx(), machine.capability)
    vectors = _vectors(cases(operands, accumulator), operands, accumulator)
    return MmaRun(form, kernel, vectors | {"d_emulator": dot_products(Emulator(), plan, kernel.ptx, vectors)})


def _vectors(listed: Sequence[DotProduct], operands: FloatFormat, accumulator: FloatFormat) -> dict[str, Array]:
    a, b = np.zeros((2, len(listed), warp.mma_k(operands.dtype)), operands.storage)
    for index, case in enumerate(listed):
        a[index, : len(case.a)], b[index, : len(case.b)] = case.a, case.b
    labels = {"kind": np.array([case.kind for case in listed]), "case": np.array([case.name for case in listed])}
    return {"a": a, "b": b, "c": np.array([case.c for case in listed], accumulator.storage)} | labels


def run(recording: MmaRun, worker: BenchWorker) -> Answer:
    form, kernel, vectors, gpu = recording.form, recording.kernel, recording.vectors, worker.gpu
    gpu.modules.load(kernel.ptx, kernel.assembled)
    d = dot_products(gpu, kernel.plan, kernel.ptx, vectors)
    labels = {"version": VERSION, "gpu": gpu.name, "target": kernel.plan.target.name, "instruction": form.opcode}
    contents: dict[str, Any] = {
        **vectors,
        **labels,
        "d": d,
        "format": form.operands.name,
        "sums": form.accumulator.name,
    }
    data, path, emulated = io.BytesIO(), f"{FOLDER}/{form}.npz", vectors["d_emulator"]
    np.savez_compressed(data, **contents)

    differing, examples = np.flatnonzero(d != emulated), dict[str, str]()
    for at in differing:
        examples.setdefault(str(vectors["kind"][at]), f"{vectors['case'][at]} is {d[at]:#x}, not {emulated[at]:#x}")
    counts = Counter(vectors["kind"][differing].tolist())
    details = {"form": str(form), "cases": len(d), "differing": dict(counts), "examples": examples, "kept": path}
    return Answer(details, _wrong_control(form, vectors, d), {path: data.getvalue()})


def _wrong_control(form: Form, vectors: Mapping[str, Array], d: Array) -> str | None:
    operands, accumulator, chosen = (
        FloatFormat(form.operands),
        FloatFormat(form.accumulator),
        vectors["kind"] == CONTROL,
    )
    a, b = (operands.decode(vectors[name][chosen]) for name in "ab")
    wrong = np.count_nonzero(
        accumulator.decode(d[chosen]) != (a * b).sum(axis=1) + accumulator.decode(vectors["c"][chosen])
    )
    return f"{wrong} of {len(a)} dot products of small integers are wrong" if wrong else None


FORMS = [
    Form(instruction, operands, accumulator)
    for accumulator, formats in ((f32, (bf16, f16, e4m3, tf32, e5m2)), (f16, (f16, e4m3, e5m2)))
    for operands, instruction in product(formats, ("wgmma", "mma.sync"))
]
PROBES = {f"special values {form}": Probe(partial(build, form), run) for form in FORMS}
