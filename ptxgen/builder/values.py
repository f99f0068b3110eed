"""Typed registers, and arithmetic on them."""

from collections.abc import Sequence
from typing import NoReturn, TypeAlias, cast

from ptxgen.builder.code import Code, bits_of, literal
from ptxgen.dtypes import DType, b16, b32, bf16, f16, f32, f64, pred, tf32, u32
from ptxgen.errors import BuildError
from ptxgen.ptx import ir

Number: TypeAlias = "Value | int | float"
Source: TypeAlias = "Value | ir.Operand | float | Sequence[Value]"


class Value:
    """A register that is written once. Integer arithmetic wraps; `//` and `%` round towards zero, as in C."""

    __slots__ = ("block", "code", "dtype", "name")

    def __init__(self, code: Code, dtype: DType, name: str | None = None) -> None:
        self.code, self.dtype, self.block = code, dtype, code.block
        self.name = name or code.register(dtype)

    def __repr__(self) -> str:
        return f"<{self.dtype} {self.name}>"

    def __bool__(self) -> NoReturn:
        raise BuildError("a register has no value while generating: use `with b.if_(...)`, and & | ~ for and, or, not")

    def __hash__(self) -> int:
        return id(self)

    def like(self, other: Number) -> "Value | ir.Operand":
        """`other` as an operand of this register's type."""
        return typed(other, self.dtype)

    def __add__(self, other: Number) -> "Value":
        return self if self._unchanged_by(other, 0) else self._arithmetic("add", self, other)

    def __sub__(self, other: Number) -> "Value":
        return self if self._unchanged_by(other, 0) else self._arithmetic("sub", self, other)

    def __rsub__(self, other: Number) -> "Value":
        return self._arithmetic("sub", other, self)

    def __mul__(self, other: Number) -> "Value":
        if self._unchanged_by(other, 1):
            return self
        return self._arithmetic("mul.lo" if self.dtype.is_integer else "mul", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Number) -> "Value":
        return self._arithmetic("div.rn", self._floating("/"), other)

    def __rtruediv__(self, other: Number) -> "Value":
        return self._arithmetic("div.rn", other, self._floating("/"))

    def __floordiv__(self, other: "Value | int") -> "Value":
        if self._divides_by_shifting(other):
            return self >> int(other).bit_length() - 1
        return self._arithmetic("div", self._integer("//"), other)

    def __mod__(self, other: "Value | int") -> "Value":
        if self._divides_by_shifting(other):
            return self & int(other) - 1
        return self._arithmetic("rem", self._integer("%"), other)

    def __int__(self) -> NoReturn:
        raise BuildError("a register has no value while generating: use `with b.range(...)` for a loop on the GPU")

    __index__ = __int__

    def __neg__(self) -> "Value":
        return 0 - self if self.dtype.kind == "unsigned" else self._arithmetic("neg", self)

    def __and__(self, other: "Value | int") -> "Value":
        return self._bitwise("and", self.like(other))

    def __or__(self, other: "Value | int") -> "Value":
        return self._bitwise("or", self.like(other))

    def __xor__(self, other: "Value | int") -> "Value":
        return self._bitwise("xor", self.like(other))

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __invert__(self) -> "Value":
        return self._bitwise("not")

    def __lshift__(self, amount: "Value | int") -> "Value":
        return self if self._unchanged_by(amount, 0) else self._bitwise("shl", typed(amount, u32))

    def __rshift__(self, amount: "Value | int") -> "Value":
        if self._unchanged_by(amount, 0):
            return self
        return compute(self.code, self.dtype, f"shr.{self.dtype}", self._integer(">>"), typed(amount, u32))

    def __lt__(self, other: Number) -> "Value":
        return self._compare("lt", other)

    def __le__(self, other: Number) -> "Value":
        return self._compare("le", other)

    def __gt__(self, other: Number) -> "Value":
        return self._compare("gt", other)

    def __ge__(self, other: Number) -> "Value":
        return self._compare("ge", other)

    def __eq__(self, other: Number) -> "Value":  # type: ignore[override]
        return self._compare("eq", other)

    def __ne__(self, other: Number) -> "Value":  # type: ignore[override]
        return self._compare("ne" if self.dtype.is_integer else "neu", other)  # a NaN differs from everything

    def min(self, other: Number) -> "Value":
        return self._arithmetic("min", self, other)

    def max(self, other: Number) -> "Value":
        return self._arithmetic("max", self, other)

    def to(self, dtype: DType) -> "Value":
        """The same number in another type. Floats round to nearest; an integer takes a float's whole part."""
        source = self.dtype
        if {source, dtype} <= {f32, tf32} or source == dtype:
            return self.view(dtype)
        if source.is_integer and dtype.is_integer and source.bits == dtype.bits >= 16:
            return self.view(dtype)
        if not all(each.is_integer or each in (f16, bf16, f32, tf32, f64) for each in (source, dtype)):
            raise BuildError(f"there is no conversion from {source} to {dtype}")
        if (source, dtype) == (bf16, f32):  # cvt would raise the PTX version
            return compute(self.code, f32, "mov.b32", [compute(self.code, b16, "mov.b16", 0), self])
        if (source, dtype) == (f32, bf16) and not self.code.target.has("bf16"):
            return _rounded_to_bf16(self)
        if {source, dtype} & {bf16, tf32} and f32 not in (source, dtype):
            return self.to(f32).to(dtype)
        exact = source.is_integer == dtype.is_integer and (source.is_integer or dtype.bits > source.bits)
        rounding = "" if exact else ".rzi" if dtype.is_integer else ".rn"
        names = ".".join((f32 if each == tf32 else each).name for each in (dtype, source))
        return compute(self.code, dtype, f"cvt{rounding}.{names}", self)

    def view(self, dtype: DType) -> "Value":
        """The same bits as another type of the same width."""
        if dtype.bits != self.dtype.bits:
            raise BuildError(f"{self.dtype} cannot be viewed as {dtype}: their widths differ")
        if isinstance(self, Var) or (dtype != self.dtype and {dtype, self.dtype} & {f32, f64}):
            return compute(self.code, dtype, f"mov.{bits_of(dtype)}", self)
        alias = Value(self.code, dtype, operand_name(self.code, self))
        alias.block = self.block
        return alias

    def _unchanged_by(self, other: Number, identity: int) -> bool:
        # A var is copied all the same: the result must not follow its later changes.
        return type(other) is int and other == identity and self.dtype.is_integer and not isinstance(self, Var)

    def _divides_by_shifting(self, divisor: "Value | int") -> bool:
        if isinstance(divisor, int) and divisor == 0:
            raise BuildError("division by zero")
        return self.dtype.kind == "unsigned" and isinstance(divisor, int) and divisor > 0 and divisor.bit_count() == 1

    def _integer(self, operator: str) -> "Value":
        if not self.dtype.is_integer:
            raise BuildError(f"{operator} needs integers, not {self.dtype}")
        return self

    def _floating(self, operator: str) -> "Value":
        if self.dtype.kind != "float":
            raise BuildError(f"{operator} needs floats, not {self.dtype}")
        return self

    def _arithmetic(self, opcode: str, *operands: Number) -> "Value":
        return compute(self.code, self.dtype, f"{opcode}.{arithmetic_type(self.dtype)}", *map(self.like, operands))

    def _bitwise(self, opcode: str, *others: Source) -> "Value":
        if self.dtype.kind == "float":
            raise BuildError(f"{opcode} needs integers or predicates, not {self.dtype}")
        return compute(self.code, self.dtype, f"{opcode}.{bits_of(self.dtype)}", self, *others)

    def _compare(self, relation: str, other: Number) -> "Value":
        return compute(self.code, pred, f"setp.{relation}.{arithmetic_type(self.dtype)}", self, self.like(other))


class Var(Value):
    """A register that can change."""

    __slots__ = ()

    def set(self, value: Number) -> None:
        emit(self.code, f"mov.{bits_of(self.dtype)}", self, self.like(value))


def typed(number: Number, dtype: DType) -> "Value | ir.Operand":
    if not isinstance(number, Value):
        return literal(number, dtype)
    if number.dtype != dtype:
        raise BuildError(f"expected {dtype} but got {number.dtype}: convert with .to({dtype})")
    return number


def arithmetic_type(dtype: DType) -> str:
    if not (dtype in (f32, f64) or (dtype.is_integer and dtype.bits >= 16)):
        raise BuildError(
            f"there is no arithmetic on {dtype}: convert with .to({f32 if dtype.kind == 'float' else u32})"
        )
    return dtype.name


def operand_name(code: Code, value: Value) -> str:
    if value.code is not code:
        raise BuildError(f"{value!r} belongs to another builder")
    if not value.block.open:
        raise BuildError(f"{value!r} was computed in a block that has closed: carry it out in a b.var")
    return value.name


def emit(code: Code, opcode: str, *operands: Source, when: Value | None = None) -> None:
    """Append any instruction. A list of registers is a vector operand, and `when` predicates it."""
    if when is not None:
        typed(when, pred)
    lowered = tuple(_lower(code, operand) for operand in operands)
    code.append(opcode, lowered, None if when is None else operand_name(code, when))


def compute(code: Code, dtype: DType, opcode: str, *operands: Source) -> Value:
    """Append an instruction whose first operand is a new register, and return that."""
    result = Value(code, dtype)
    emit(code, opcode, result, *operands)
    return result


def pack(low: Value, high: Value, dtype: DType) -> Value:
    """Two numbers as one word of f16 or bf16 halves. f32 values are rounded to nearest."""
    if low.dtype == high.dtype == f32 and low.code.target.has("cvt.packed"):
        return compute(low.code, b32, f"cvt.rn.{dtype}x2.f32", high, low)
    return compute(low.code, b32, "mov.b32", [low.to(dtype), high.to(dtype)])


def unpack(word: Value, dtype: DType) -> list[Value]:
    """The low and high halves of a word."""
    halves = [Value(word.code, dtype), Value(word.code, dtype)]
    emit(word.code, "mov.b32", halves, word)
    return halves


def _rounded_to_bf16(number: Value) -> Value:
    """To nearest, ties to even, in integers: for a target with no such conversion."""
    bits = number.view(u32)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    chosen = compute(number.code, u32, "selp.b32", 0x7FFF, rounded, (bits & 0x7FFFFFFF) > 0x7F800000)  # NaN stays NaN
    return compute(number.code, bf16, "cvt.u16.u32", chosen)


def _lower(code: Code, operand: Source) -> ir.Operand:
    if isinstance(operand, Value):
        return operand_name(code, operand)
    if isinstance(operand, list | tuple):
        return ir.Vector(tuple(operand_name(code, item) for item in operand))
    return literal(operand, f32) if isinstance(operand, float) else cast(ir.Operand, operand)
