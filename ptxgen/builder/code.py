"""The statements of a kernel in the making, and the registers that they use."""

import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ptxgen.dtypes import DType, f32, f64, pred
from ptxgen.errors import BuildError, ConfigError
from ptxgen.ptx import ir
from ptxgen.ptx.availability import lacking_target
from ptxgen.ptx.targets import Target

_PREFIXES = {"pred": "%p", "b16": "%h", "b32": "%r", "b64": "%rd", "f32": "%f", "f64": "%fd"}


@dataclass(eq=False)
class Block:
    """A loop body or a branch. What was computed in it is out of reach once it closes."""

    open: bool = True


class Code:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.preamble: list[ir.Statement] = []
        self.statements: list[ir.Statement] = []
        self.outermost = self.block = Block()
        self._registers: Counter[str] = Counter()
        self._labels: Counter[str] = Counter()
        self.dependent = False  # the launch before may still be writing when this one starts

    def register(self, dtype: DType) -> str:
        kind = bits_of(dtype)
        self._registers[kind] += 1
        return f"{_PREFIXES[kind]}{self._registers[kind] - 1}"

    def label(self, purpose: str) -> str:
        self._labels[purpose] += 1
        return f"${purpose}_{self._labels[purpose]}"

    def require(self, name: str) -> None:
        """That the target has an instruction or a special register."""
        if needed := lacking_target(name, self.target):
            raise ConfigError(f"{self.target.name} has no {name}, which needs {needed}", "target")

    def append(self, opcode: str, operands: tuple[ir.Operand, ...], guard: str | None = None) -> None:
        self.require(opcode)
        self.statements.append(ir.Instruction(opcode, operands, guard))

    @contextmanager
    def nested(self) -> Iterator[None]:
        outer, self.block = self.block, Block()
        try:
            yield
        finally:
            self.block.open, self.block = False, outer

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Emit at the top of the kernel, where the results serve every block."""
        resumed = self.statements, self.block
        self.statements, self.block = self.preamble, self.outermost
        try:
            yield
        finally:
            self.statements, self.block = resumed

    def body(self) -> tuple[ir.Statement, ...]:
        if self.block is not self.outermost:
            raise BuildError("the kernel cannot end inside a `with` block")
        declared = (ir.Variable("reg", kind, _PREFIXES[kind], count) for kind, count in sorted(self._registers.items()))
        return (*declared, ir.Comment("Parameters"), *self.preamble, *self.statements, ir.Instruction("ret"))


def bits_of(dtype: DType) -> str:
    """The type that moves a register of `dtype` unchanged."""
    return dtype.name if dtype in (pred, f32, f64) else f"b{max(16, dtype.bits)}"


def literal(value: int | float, dtype: DType) -> ir.Operand:
    """A Python number as an operand of type `dtype`."""
    if not isinstance(value, int | float):
        raise BuildError(f"expected a register or a number, not {type(value).__name__}")
    if dtype.kind == "float" and dtype.bits >= 32:
        try:
            packed = struct.pack("<f" if dtype.bits == 32 else "<d", value)
        except OverflowError:
            raise BuildError(f"{value} does not fit {dtype}") from None
        return ir.FloatBits(int.from_bytes(packed, "little"), dtype.bits)
    if dtype.kind == "float" and value != 0:
        raise BuildError(f"PTX has no {dtype} literals; convert an f32 with .to({dtype})")
    if dtype.kind != "float" and not (isinstance(value, int) and dtype.holds(value)):
        raise BuildError(f"{value} does not fit {dtype}")
    return int(value)
