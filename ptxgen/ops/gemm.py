"""`c = activation(alpha * a @ b + beta * c + bias)`, batched, with f32 sums."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace

from ptxgen.dtypes import DType, bf16, f16, f32, tf32, u64
from ptxgen.errors import ConfigError
from ptxgen.plan import Dim, Requirement, Symbol, Tensor, maximum, minimum
from ptxgen.plan.tensor import WIDEST_ACCESS

LAYOUTS = ("nn", "nt", "tn", "tt")
ACTIVATIONS = ("none", "relu", "gelu", "silu")
SCALES = ("tensor", "row")
OUTPUT_DTYPES = (f32, f16, bf16)
# Leaves room to round up to a whole tile in 32-bit signed arithmetic.
MAX_EXTENT = 2**31 - 2**16

_FP8_ERROR = 0.008

BATCH, M, N, K, LAST_K = (Symbol(name) for name in ("batch", "m", "n", "k", "last_k"))
ALPHA, BETA = Symbol("alpha", f32), Symbol("beta", f32)


@dataclass(frozen=True)
class GemmShape:
    """One problem. Strides and offsets are in elements; a stride that is not given leaves no padding."""

    m: int = 1024
    n: int = 1024
    k: int = 1024
    batch: int = 1
    lda: int | None = None
    ldb: int | None = None
    ldc: int | None = None
    stride_a: int | None = None  # from one batch to the next
    stride_b: int | None = None
    stride_c: int | None = None
    broadcast_b: bool = False
    a_offset: int = 0
    b_offset: int = 0
    out_offset: int = 0
    last_k: int | None = None  # the last batch sums only this much of k

    @property
    def offsets(self) -> dict[str, int]:
        return {"a": self.a_offset, "b": self.b_offset, "c": self.out_offset}

    @property
    def flops(self) -> int:
        skipped = self.k - self.last_k if self.batch and self.last_k is not None else 0
        return 2 * self.m * self.n * (self.batch * self.k - skipped)

    def to_dict(self) -> dict[str, int | bool]:
        """As a spec writes it."""
        values = {each.name: (getattr(self, each.name), each.default) for each in fields(self)}
        return {name: value for name, (value, default) in values.items() if name in ("m", "n", "k") or value != default}

    def __str__(self) -> str:
        extras = (f"{name}={str(value).lower()}" for name, value in list(self.to_dict().items())[3:])
        return " ".join([f"{self.m}x{self.n}x{self.k}", *extras])


@dataclass(frozen=True)
class Epilogue:
    """An `alpha` or `beta` that is not None is a run-time parameter, and this is the value to verify and tune with."""

    bias: DType | None = None
    activation: str = "none"
    alpha: float | None = None
    beta: float | None = None
    scales: str | None = None  # of FP8 operands: one number for each, or one for each row of a and column of b

    @property
    def is_plain(self) -> bool:
        return self == Epilogue()


@dataclass(frozen=True)
class Alignment:
    """What a kernel may assume of each operand's pointer and strides, in bytes. Its extents are free."""

    a: int = WIDEST_ACCESS
    b: int = WIDEST_ACCESS
    c: int = WIDEST_ACCESS


@dataclass(frozen=True)
class Gemm:
    a_dtype: DType = f16
    b_dtype: DType = f16
    out_dtype: DType = f16
    layout: str = "nn"  # n: a is [m, k], b is [k, n]; t: stored transposed
    epilogue: Epilogue = field(default_factory=Epilogue)
    alignment: Alignment = field(default_factory=Alignment)
    has_last_k: bool = False

    def __post_init__(self) -> None:
        if self.layout not in LAYOUTS:
            raise ConfigError(f"the layout is one of {', '.join(LAYOUTS)}, not {self.layout!r}", "layout")
        if self.epilogue.activation not in ACTIVATIONS:
            message = f"the activation is one of {', '.join(ACTIVATIONS)}, not {self.epilogue.activation!r}"
            raise ConfigError(message, "epilogue.activation")
        if self.epilogue.scales not in (*SCALES, None):
            raise ConfigError(f"the scales are tensor or row, not {self.epilogue.scales!r}", "epilogue.scales")
        if self.epilogue.scales and self.a_dtype.bits != 8:
            raise ConfigError(f"scales are for FP8 operands, and a is {self.a_dtype}; use alpha", "epilogue.scales")
        for dtype, key in ((self.out_dtype, "dtypes.out"), (self.epilogue.bias, "epilogue.bias")):
            if dtype not in (*OUTPUT_DTYPES, None):
                raise ConfigError(f"{key} is f32, f16 or bf16, not {dtype}", key)

    @property
    def a(self) -> Tensor:
        """[batch, m, k], however it is stored."""
        return _matrix("a", self.a_dtype, M, K, self.layout[0] == "t", self.alignment.a)

    @property
    def b(self) -> Tensor:
        """[batch, k, n], however it is stored."""
        return _matrix("b", self.b_dtype, K, N, self.layout[1] == "t", self.alignment.b)

    @property
    def c(self) -> Tensor:
        matrix = _matrix("c", self.out_dtype, M, N, False, self.alignment.c)
        return replace(matrix, role="output" if self.epilogue.beta is None else "inout")

    @property
    def bias(self) -> Tensor | None:
        return None if self.epilogue.bias is None else Tensor.dense("bias", self.epilogue.bias, (N,))

    @property
    def scales(self) -> tuple[Tensor, ...]:
        """Of a and of b, if there are any. Those by row are [batch, m] and [batch, n], broadcast with their operand."""
        if self.epilogue.scales != "row":
            return tuple(Tensor.dense(f"scale_{name}", f32, (1,)) for name in "ab" if self.epilogue.scales)
        return tuple(
            Tensor(f"scale_{of.name}", f32, (BATCH, extent), (minimum(of.strides[0], 1) * extent, 1), "input", f32.size)
            for of, extent in ((self.a, M), (self.b, N))
        )

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (self.a, self.b, self.c, *([self.bias] if self.bias else []), *self.scales)

    @property
    def requirements(self) -> list[Requirement]:
        rules = [
            Requirement.at_most(size, MAX_EXTENT, f"{size} can be at most {MAX_EXTENT}") for size in (BATCH, M, N, K)
        ]
        for tensor in (self.a, self.b, self.c):
            _, length, ld = storage(tensor)
            rules.append(Requirement.at_most(length, ld, f"{ld} must be at least {length}, the length of a row"))
        rules.append(Requirement.at_most(overlap(self.c), 0, "stride_c must keep the batches of c apart"))
        if self.has_last_k:
            rules.append(Requirement.at_most(LAST_K, K, "last_k can be at most k"))
        return rules

    def sizes(self, shape: GemmShape) -> dict[str, int | float]:
        """The value of every run-time symbol for one problem."""
        sizes = {"batch": shape.batch, "m": shape.m, "n": shape.n, "k": shape.k}
        for tensor in (self.a, self.b, self.c):
            rows, length, ld = (str(dim) for dim in storage(tensor))
            given_ld, given_stride = getattr(shape, ld), getattr(shape, f"stride_{tensor.name}")
            sizes[ld] = sizes[length] if given_ld is None else given_ld
            repeated = shape.batch <= 1 or (tensor.name == "b" and shape.broadcast_b)
            stride = sizes[rows] * sizes[ld] if given_stride is None else given_stride
            sizes[f"stride_{tensor.name}"] = 0 if repeated else stride
        if self.has_last_k:
            sizes["last_k"] = shape.k if shape.last_k is None else shape.last_k
        scalars = {"alpha": self.epilogue.alpha, "beta": self.epilogue.beta}
        return {**sizes, **{name: value for name, value in scalars.items() if value is not None}}

    def suited_to(self, shapes: Iterable[GemmShape]) -> "Gemm":
        """This op with the strongest assumptions that all of `shapes` meet."""
        alignment = dict.fromkeys("abc", WIDEST_ACCESS)
        has_last_k = False
        for shape in shapes:
            sizes = self.sizes(shape)
            has_last_k |= shape.last_k is not None
            for tensor in (self.a, self.b, self.c):
                name = tensor.name
                elements = math.gcd(shape.offsets[name], int(sizes[f"ld{name}"]), int(sizes[f"stride_{name}"]))
                alignment[name] = math.gcd(alignment[name], elements * tensor.dtype.size)
        return replace(self, alignment=Alignment(**alignment), has_last_k=has_last_k)

    def bytes_moved(self, shape: GemmShape) -> int:
        """The least traffic to device memory: each operand once."""
        inputs = shape.batch * shape.m * shape.k * self.a_dtype.size
        inputs += (1 if shape.broadcast_b else shape.batch) * shape.k * shape.n * self.b_dtype.size
        return inputs + shape.batch * shape.m * shape.n * self.out_dtype.size * (2 if self.epilogue.beta else 1)

    def tolerance(self, shape: GemmShape) -> float:
        """The largest `|actual - reference| / max(1, |reference|)` that passes, for inputs within [-1, 1].

        A tensor core truncates the running sum once or twice per instruction. The sum grows as the root of k and
        the number of instructions as k, so past k = 512 the allowance grows as k to the power 1.5. The worst of
        many elements is worse, so for a large output it starts to grow sooner.

        FP8 products are summed in 14 bits, 128 at a time. The errors of those short sums add up as the root of k.
        """
        plain, fused = {f32: (2e-5, 4e-5), f16: (0.002, 0.002), bf16: (0.008, 0.012)}[self.out_dtype]
        depth = shape.k * (2 if self.a_dtype == tf32 else 1) / 512
        scale = max(1.0, abs(self.epilogue.alpha or 1.0))
        onset = 1.0 if shape.batch * shape.m * shape.n <= 2**17 else 0.5
        # alpha magnifies the sum's error, but not the output's rounding.
        summing = 2e-5 * (scale - 1) * min(1.0, depth) + 8e-5 * scale * max(0.0, math.pow(depth, 1.5) - onset)
        if self.a_dtype.bits == 8:
            summing += _FP8_ERROR * scale * math.sqrt(shape.k / 128)
        return (plain if self.epilogue.is_plain else fused) + summing


def storage(matrix: Tensor) -> tuple[Dim, Dim, Dim]:
    """How a [batch, rows, columns] tensor is stored: the number of rows, their length and their stride."""
    outer, inner = (1, 2) if matrix.strides[2] == 1 else (2, 1)
    return matrix.shape[outer], matrix.shape[inner], matrix.strides[outer]


def overlap(matrix: Tensor) -> Dim:
    """At most 0 if the batches share no element: they follow one another, or their rows take turns."""
    (rows, length, ld), stride = storage(matrix), matrix.strides[0]
    in_sequence = (rows - 1) * ld + length - stride
    # Limited so that the product stays within 64 bits.
    in_turns = maximum(length - stride, (BATCH - 1) * minimum(stride, ld) + length - ld)
    return minimum(minimum(in_sequence, in_turns), minimum(BATCH - 1, minimum(rows, length)))


def _matrix(name: str, dtype: DType, rows: Dim, columns: Dim, transposed: bool, alignment: int) -> Tensor:
    ld = Symbol(f"ld{name}")
    strides: tuple[Dim, Dim] = (1, ld) if transposed else (ld, 1)
    return Tensor(name, dtype, (BATCH, rows, columns), (Symbol(f"stride_{name}", u64), *strides), "input", alignment)
