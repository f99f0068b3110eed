"""Loads and stores."""

import numpy as np

from ptxgen.dtypes import DType
from ptxgen.emulator.decoding import Site, instruction
from ptxgen.emulator.instructions.elementwise import BITS, INTEGERS
from ptxgen.emulator.instructions.transfer import Gather, Scatter
from ptxgen.emulator.steps import Action
from ptxgen.emulator.wave import Wave
from ptxgen.ptx import ir

_TYPES = ("b8", "u8", "s8", *BITS, *INTEGERS, "f32", "f64")
_EVICTION = tuple(f"L1::{policy}" for policy in ("evict_normal", "evict_first", "evict_last", "no_allocate"))
PREFETCH_SIZES = ("L2::64B", "L2::128B", "L2::256B")


def state_space(site: Site, *choices: str) -> str:
    return site.one_of(*choices, *["shared::cta"] * ("shared" in choices)).removesuffix("::cta")


def _shape(site: Site) -> tuple[DType, int]:
    # Cache policies change no result.
    site.optional("ca", "cg", "cs", "lu", "cv", "wb", "wt")
    site.optional(*_EVICTION)
    site.optional(*PREFETCH_SIZES)
    site.flag("weak")
    count, dtype = int((site.optional("v2", "v4") or "v1")[1]), site.dtype(_TYPES)
    if count * dtype.size > 16:
        raise site.unknown()
    return dtype, count


@instruction("ld")
def load(site: Site) -> Action:
    space = state_space(site, "global", "shared", "param")
    if space == "global":
        site.flag("nc")
    dtype, count = _shape(site)
    results, source = site.operands(2)
    scatter, width = Scatter(site, site.vector(results, count), dtype), count * dtype.size
    if space == "param":
        return _load_parameter(site, source, width, scatter)
    address = site.address(source)

    def run(wave: Wave) -> None:
        scatter(wave, *wave.memory.load(space, wave.active.ids, wave.active.pick(address(wave)), width))

    return run


def _load_parameter(site: Site, source: ir.Operand, width: int, scatter: Scatter) -> Action:
    param = site.names.variable(source.base or "") if isinstance(source, ir.Address) else None
    if not isinstance(source, ir.Address) or param is None or not 0 <= source.offset <= param.size - width:
        raise site.error("the address is not inside a parameter of the kernel")
    start = param.address + source.offset

    def run(wave: Wave) -> None:
        value = np.frombuffer(wave.context.parameters, np.uint8, width, start)
        scatter(wave, np.tile(value, (wave.active.count, 1)), None)

    return run


@instruction("st")
def store(site: Site) -> Action:
    space = state_space(site, "global", "shared")
    dtype, count = _shape(site)
    destination, values = site.operands(2)
    address, gather = site.address(destination), Gather(site, site.vector(values, count), dtype)

    def run(wave: Wave) -> None:
        wave.memory.store(space, wave.active.ids, wave.active.pick(address(wave)), *gather(wave))

    return run
