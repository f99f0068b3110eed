"""`c = activation(alpha * a @ b + beta * c + bias)`, batched, with f32 sums."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from ptxgen.dtypes import DType, bf16, f16, f32, tf32, u64
from ptxgen.errors import ConfigError
from ptxgen.kernels.matmul import MatmulShape, truncation_allowance
from ptxgen.opdef import Op
from ptxgen.opdef.op import MAX_EXTENT
from ptxgen.plan import Dim, Requirement, Symbol, Tensor, maximum, minimum
from ptxgen.plan.expr import apply
from ptxgen.plan.tensor import WIDEST_ACCESS
from ptxgen.ptx.targets import DEFAULT_TARGET, Target, get_target

LAYOUTS = ("nn", "nt", "tn", "tt")
ACTIVATIONS = ("none", "relu", "gelu", "silu")
SCALES = ("tensor", "row")
OUTPUT_DTYPES = (f32, f16, bf16)

_FP8_ERROR = 0.008

BATCH, M, N, K, LAST_K = (Symbol(name) for name in ("batch", "m", "n", "k", "last_k"))
ALPHA, BETA = Symbol("alpha", f32), Symbol("beta", f32)


@dataclass(frozen=True)
class GemmShape(MatmulShape):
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
    def is_plain(self) -> bool:
        """Whether it names only sizes, so that every operand is contiguous."""
        return self == GemmShape(self.m, self.n, self.k, self.batch)

    @property
    def outputs(self) -> int:
        return self.batch * self.m * self.n

    @property
    def flops(self) -> int:
        skipped = self.k - self.last_k if self.batch and self.last_k is not None else 0
        return 2 * self.m * self.n * (self.batch * self.k - skipped)

    def tiles(self, rows: int, columns: int) -> int:
        return self.batch * super().tiles(rows, columns)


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

    def __str__(self) -> str:
        return f"Pointers and strides are multiples of {self.a} bytes for a, {self.b} for b and {self.c} for c."


@dataclass(frozen=True)
class Gemm(Op):
    name: ClassVar[str] = "gemm"
    gathers_rows: ClassVar[bool] = False  # the rows of a and c come from a list

    a_dtype: DType = f16
    b_dtype: DType = f16
    out_dtype: DType = f16
    layout: str = "nn"  # n: a is [m, k], b is [k, n]; t: stored transposed
    epilogue: Epilogue = field(default_factory=Epilogue)
    alignment: Alignment = field(default_factory=Alignment)
    has_last_k: bool = False
    contiguous: bool = False  # no operand has gaps, so a kernel need take no strides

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
    def matrices(self) -> tuple[Tensor, ...]:
        """a, b and c as a kernel addresses them: if they are contiguous, by their sizes alone."""
        return tuple(_without_gaps(each) if self.contiguous else each for each in (self.a, self.b, self.c))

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
            rules += _contiguity(tensor) if self.contiguous else []
        rules.append(Requirement.at_most(overlap(self.c), 0, "stride_c must keep the batches of c apart"))
        if self.has_last_k:
            rules.append(Requirement.at_most(LAST_K, K, "last_k can be at most k"))
        return rules

    @property
    def operand_dtype(self) -> DType:
        return self.a_dtype

    @property
    def default_target(self) -> Target:
        return get_target("sm_90a") if self.a_dtype.bits == 8 else DEFAULT_TARGET  # the one target that has FP8

    def sizes(self, shape: GemmShape) -> dict[str, int | float]:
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
        alignment = dict.fromkeys("abc", WIDEST_ACCESS)
        has_last_k, plain = False, True
        for shape in shapes:
            sizes = self.sizes(shape)
            plain &= shape.is_plain
            has_last_k |= shape.last_k is not None
            for tensor in (self.a, self.b, self.c):
                name = tensor.name
                elements = math.gcd(shape.offsets[name], int(sizes[f"ld{name}"]), int(sizes[f"stride_{name}"]))
                alignment[name] = math.gcd(alignment[name], elements * tensor.dtype.size)
        aligned = Alignment(**alignment)
        return replace(self, alignment=aligned, has_last_k=has_last_k, contiguous=plain)

    def problem(self, shape: GemmShape) -> Hashable:
        """Without the values of alpha and beta, and without whether alpha is there, which costs no time."""
        epilogue = replace(self.epilogue, alpha=None, beta=None if self.epilogue.beta is None else 1.0)
        plain = replace(self, epilogue=epilogue, contiguous=False)
        return plain, *plain.sizes(shape).items()

    def bytes_moved(self, shape: GemmShape) -> int:
        inputs = shape.batch * shape.m * shape.k * self.a_dtype.size
        inputs += (1 if shape.broadcast_b else shape.batch) * shape.k * shape.n * self.b_dtype.size
        return inputs + shape.batch * shape.m * shape.n * self.out_dtype.size * (2 if self.epilogue.beta else 1)

    def tolerance(self, shape: GemmShape) -> float:
        """The largest `|actual - reference| / max(1, |reference|)` that passes, for inputs within [-1, 1].

        FP8 products are summed in 14 bits, 128 at a time. The errors of those short sums add up as the root of k.
        """
        plain, fused = {f32: (2e-5, 4e-5), f16: (0.002, 0.002), bf16: (0.008, 0.012)}[self.out_dtype]
        depth, scale = shape.k * (2 if self.a_dtype == tf32 else 1), max(1.0, abs(self.epilogue.alpha or 1.0))
        # alpha magnifies the sum's error, but not the output's rounding.
        summing = 2e-5 * (scale - 1) * min(1.0, depth / 512) + scale * truncation_allowance(depth, shape.outputs)
        if self.a_dtype.bits == 8:
            summing += _FP8_ERROR * scale * math.sqrt(shape.k / 128)
        return (plain if self.epilogue.is_plain else fused) + summing

    def spec_keys(self) -> dict[str, Any]:
        given = vars(self.epilogue) | {"bias": self.epilogue.bias and self.epilogue.bias.name}
        return {
            "dtypes": {"a": self.a_dtype.name, "b": self.b_dtype.name, "out": self.out_dtype.name},
            "layout": self.layout,
            "epilogue": {key: value for key, value in given.items() if value is not None},
        }

    def description(self) -> list[str]:
        epilogue = self.epilogue
        factors = ["alpha"] * (epilogue.alpha is not None) + [scale.name for scale in self.scales]
        terms = [" * ".join([*factors, "a @ b"])]
        terms += ["beta * c"] * (epilogue.beta is not None) + ["bias"] * (epilogue.bias is not None)
        total = " + ".join(terms)
        return [
            f"c = {total}" if epilogue.activation == "none" else f"c = {epilogue.activation}({total})",
            f"a {self.a_dtype}, b {self.b_dtype}, c {self.out_dtype}, layout {self.layout}, f32 sums",
            str(self.alignment),
            *["a, b and c are contiguous."] * self.contiguous,
        ]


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


def _without_gaps(matrix: Tensor) -> Tensor:
    rows, length, ld = storage(matrix)
    return replace(matrix, strides=(rows * length, *(length if each == ld else each for each in matrix.strides[1:])))


def _contiguity(matrix: Tensor) -> list[Requirement]:
    (rows, length, ld), stride = storage(matrix), matrix.strides[0]
    rule = f"this kernel needs {matrix.name} contiguous"
    follows = maximum(apply("<=", BATCH, 1), apply("==", stride, rows * length))
    return [
        Requirement(apply("==", ld, length), f"{rule}: {ld} must equal {length}"),
        Requirement(follows, f"{rule}: {stride} must equal {rows * length}"),
    ]


def _matrix(name: str, dtype: DType, rows: Dim, columns: Dim, transposed: bool, alignment: int) -> Tensor:
    ld = Symbol(f"ld{name}")
    strides: tuple[Dim, Dim] = (1, ld) if transposed else (ld, 1)
    return Tensor(name, dtype, (BATCH, rows, columns), (Symbol(f"stride_{name}", u64), *strides), "input", alignment)
