"""Split-K through scratch memory: the plan, and its second launch."""

from collections.abc import Callable, Sequence
from functools import reduce

from ptxgen.builder import Builder, Value
from ptxgen.builder.memory import pack_words
from ptxgen.dtypes import f32, u64
from ptxgen.ops.gemm.kernels.parts.elementwise import THREADS, await_earlier, vector_grid, vector_position
from ptxgen.ops.gemm.kernels.parts.fusion import Fusion
from ptxgen.ops.gemm.kernels.parts.scheduler import Raster, SplitK
from ptxgen.ops.gemm.op import BATCH, Gemm, M, N
from ptxgen.plan import Launch, Plan, Tensor
from ptxgen.ptx.targets import Target

MAX_SPLITS = 64
_VECTOR = 4
_RESIDENT = 4  # leaves the registers for 16 splits' loads to be in flight. Left to itself, ptxas waits after four
_PITCHES = (0, "split_bytes"), (2, "row_bytes")

Kernel = Callable[[Raster, Tensor, Gemm | None], Launch]  # given its tiles, its output, and the op to fuse


def split_or_whole(
    op: Gemm,
    tile: tuple[int, int, int],
    band: int,
    splits: int,
    target: Target,
    gemm: Kernel,
    before: Sequence[Launch] = (),
) -> Plan:
    if splits == 1:
        return Plan(*before, gemm(Raster(op, tile, band), op.matrices[2], op), requirements=op.requirements)
    parts = gemm(SplitK(op, tile, band, splits), partial_sums(splits), None)  # the epilogue needs the finished sum
    return Plan(*before, parts, reduce_splits(op, splits, target), requirements=op.requirements)


def partial_sums(splits: int) -> Tensor:
    return Tensor.scratch("partials", f32, (splits, BATCH, M, N))


def reduce_splits(op: Gemm, splits: int, target: Target, overlapped: bool = False) -> Launch:
    """Add the splits' sums in a fixed order, so that the result repeats, then apply the epilogue."""
    b = Builder("gemm_reduce_splits", target, THREADS, _RESIDENT)
    partials, output, fusion = b.tensor(partial_sums(splits)), b.tensor(op.c), Fusion(b, op)
    batch, row, column = vector_position(b, BATCH, M, N, _VECTOR)

    # The host multiplies the strides out. ptxas would put that work after the wait.
    layer, pitch = (b.size(partials.tensor.strides[axis] * f32.size, name, u64) for axis, name in _PITCHES)
    source = partials.start + b.mad_wide(batch, b.size(M), row.to(u64)) * pitch + b.mul_wide(column, f32.size)
    await_earlier(b, overlapped)

    b.comment("Load the biases and the partial sums, and then add")
    biases, parts = fusion.biases(column, range(_VECTOR)), []
    for _ in range(splits):
        parts.append(source.load_vector(f32, _VECTOR))
        source += layer
    totals = [reduce(Value.__add__, each) for each in zip(*parts, strict=True)]

    b.comment("Epilogue")
    first = output.pointer(batch, row, column)
    columns_left = b.size(N) - column

    def store(vector: int) -> None:
        for across in range(0, _VECTOR, vector):
            inside, destination = columns_left > across, first + across * op.out_dtype.size
            previous = fusion.previous(destination, vector, inside)
            results = fusion.apply_all(totals[across : across + vector], biases, across, previous)
            destination.store(*pack_words(results, op.out_dtype), when=inside)

    widest = min(_VECTOR, op.alignment.c // op.out_dtype.size)
    if widest == 1:
        store(1)
    else:
        with b.if_(columns_left >= _VECTOR):
            store(widest)
        with b.else_():
            store(1)
    return b.launch(vector_grid(BATCH, M, N, _VECTOR))
