"""Moves, with packing and unpacking, and address conversion."""

import numpy as np

from ptxgen.dtypes import DTYPES, u64
from ptxgen.emulator.decoding import Site, instruction
from ptxgen.emulator.instructions.elementwise import BITS, INTEGERS, elementwise
from ptxgen.emulator.instructions.transfer import Gather, Scatter
from ptxgen.emulator.steps import Action
from ptxgen.emulator.wave import Wave
from ptxgen.ptx import ir


@instruction("mov")
def move(site: Site) -> Action:
    dtype = site.dtype(("pred", *BITS, *INTEGERS, "f32", "f64"))
    result, operand = site.operands(2)
    if not isinstance(result, ir.Vector) and not isinstance(operand, ir.Vector):
        destination, source = site.destination(result, dtype.bits), site.source(operand, dtype)
        return lambda wave: wave.write(destination, wave.registers[source], wave.marks(source))

    results, operands = (side.items if isinstance(side, ir.Vector) else (side,) for side in (result, operand))
    if not all(f"b{dtype.bits / max(1, len(side)):g}" in DTYPES and side for side in (results, operands)):
        raise site.error(f"a .{dtype} cannot be cut into that many registers")
    gather = Gather(site, operands, DTYPES[f"b{dtype.bits // len(operands)}"])
    scatter = Scatter(site, results, DTYPES[f"b{dtype.bits // len(results)}"])

    def run(wave: Wave) -> None:
        scatter(wave, *gather(wave))

    return run


@instruction("cvta")
def convert_address(site: Site) -> Action:
    """A global address is its own generic address."""
    site.flag("to")
    site.one_of("global")
    site.one_of("u64")
    return elementwise(site, np.asarray, u64, u64)
