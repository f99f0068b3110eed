"""Autotuned Triton as a peer.

It is compiled ahead on the spare cores, specialised as its JIT would, and launched through the driver as our own
kernels are. So it needs no PyTorch, and each configuration is checked before it is timed.
"""

import importlib.util
import re
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

from ptxgen.bench.machine import Machine
from ptxgen.bench.stage import Stage
from ptxgen.bench.suite import Peer, Variant
from ptxgen.cuda.modules import Assembled
from ptxgen.cuda.timing import Addresses, Launcher
from ptxgen.dtypes import s32, u64
from ptxgen.errors import Unavailable
from ptxgen.ops.gemm.bench.workload import GemmWorkload
from ptxgen.plan import Call, ceil_div, evaluate
from ptxgen.plan.placement import Layout
from ptxgen.plan.plan import Scalar
from ptxgen.ptx.targets import MAX_GRID

_POINTER_TYPES = {"f16": "*fp16", "bf16": "*bf16", "f32": "*fp32", "tf32": "*fp32"}
_BAND, _ALIGNED = 8, 16


class Config(NamedTuple):
    tile: tuple[int, int, int]
    warps: int
    stages: int


class Parameter(NamedTuple):
    name: str
    type: str  # "constexpr" for an integer that is 1
    aligned: bool


CONFIGS = (
    Config((128, 256, 64), 8, 3),
    Config((128, 256, 64), 8, 4),
    Config((256, 128, 64), 8, 4),
    Config((128, 128, 64), 4, 4),
    Config((128, 128, 64), 8, 3),
    Config((128, 128, 32), 4, 4),
    Config((128, 64, 64), 4, 4),
    Config((64, 128, 128), 4, 4),
    Config((64, 64, 128), 4, 4),
    Config((64, 32, 128), 4, 5),
    Config((32, 32, 256), 4, 4),
    Config((16, 64, 256), 4, 4),
    Config((16, 128, 128), 4, 4),
)


@dataclass(frozen=True)
class TritonGemm:
    config: Config
    parameters: tuple[Parameter, ...]
    entry: str
    shared: int
    ptx: str
    assembled: Assembled

    def open(self, stage: Stage, workload: GemmWorkload, cleanup: ExitStack) -> tuple[Launcher, str]:
        module = cleanup.enter_context(stage.gpu.modules.pinned(self.ptx, self.assembled))
        shape, (m, n, _), integers = workload.shape, self.config.tile, _integers(workload)
        grid, block = (ceil_div(shape.m, m) * ceil_div(shape.n, n), shape.batch, 1), (32 * self.config.warps, 1, 1)
        numbers = [Scalar(s32, integers[each.name]) for each in self.parameters if each.type == "i32"]
        # After ours come pointers to scratch, which this kernel does not use. How many depends on the release.
        declared = len(set(re.findall(rf"\b{self.entry}_param_\d+", self.ptx)))
        unused = [Scalar(u64, 0)] * (declared - 3 - len(numbers))

        def launch(addresses: Addresses) -> None:
            pointers = [Scalar(u64, addresses[name]) for name in "abc"]
            stage.gpu.launch(module, Call(self.entry, grid, block, self.shared, (*pointers, *numbers, *unused)))

        return launch, self.assembled.compiler


def _integers(workload: GemmWorkload) -> dict[str, int]:
    op, shape, sizes = workload.op, workload.shape, workload.op.sizes(workload.shape)
    names = ("a_batch", "a_row", "a_depth", "b_batch", "b_depth", "b_column", "c_batch", "c_row")
    strides = (evaluate(stride, sizes) for stride in (*op.a.strides, *op.b.strides, *op.c.strides[:2]))
    return {"m": shape.m, "n": shape.n, "k": shape.k} | dict(zip(names, strides, strict=True))


def _variants(workload: GemmWorkload, machine: Machine, budget: int) -> list[Variant]:
    op, shape = workload.op, workload.shape
    if importlib.util.find_spec("triton") is None:
        raise Unavailable("Triton is not installed")
    if not op.epilogue.is_plain or op.has_last_k or op.a_dtype.name not in ("f16", "bf16", "tf32"):
        raise Unavailable("the Triton kernel is a plain product of f16, bf16 or tf32")
    layouts = [Layout(tensor, op.sizes(shape), shape.offsets[tensor.name]) for tensor in (op.a, op.b, op.c)]
    if shape.batch > MAX_GRID[1] or not all(s32.holds(each.size // each.dtype.itemsize) for each in layouts):
        raise Unavailable("the Triton kernel has 32-bit offsets, and at most 65,535 batches")
    parameters = [
        Parameter(each.tensor.name, _POINTER_TYPES[each.tensor.dtype.name], each.start % _ALIGNED == 0)
        for each in layouts
    ]
    parameters += [
        Parameter(name, "constexpr" if value == 1 else "i32", value % _ALIGNED == 0)
        for name, value in _integers(workload).items()
    ]
    # Tiles far taller than the problem, or far shorter than it allows, never win.
    height = min(max(shape.m, 16), 256)
    return [
        Variant(_build, (config, tuple(parameters), machine.capability), config._asdict())
        for config in CONFIGS
        if height / 4 <= config.tile[0] <= 4 * height
    ]


def _build(config: Config, parameters: tuple[Parameter, ...], capability: tuple[int, int]) -> TritonGemm:
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from ptxgen.ops.gemm.bench.triton_kernel import gemm

    constants = dict(zip(("TILE_M", "TILE_N", "TILE_K", "BAND"), (*config.tile, _BAND), strict=True))
    signature = {each.name: each.type for each in parameters} | dict.fromkeys(constants, "constexpr")
    constants |= {each.name: 1 for each in parameters if each.type == "constexpr"}
    hints = {(index,): [["tt.divisibility", _ALIGNED]] for index, each in enumerate(parameters) if each.aligned}
    compiled = triton.compile(
        ASTSource(gemm, signature, constants, hints),
        GPUTarget("cuda", 10 * capability[0] + capability[1], 32),
        {"num_warps": config.warps, "num_stages": config.stages},
    )
    assembled = Assembled(compiled.asm["cubin"], f"Triton {triton.__version__}")
    facts = compiled.metadata
    return TritonGemm(config, parameters, facts.name, facts.shared, compiled.asm["ptx"], assembled)


TRITON = Peer("Triton", _variants)
