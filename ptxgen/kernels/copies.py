"""Small kernels that put an operand into a form that the others take."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from ptxgen.builder import Builder, Pointer, TensorView, Value, warp
from ptxgen.dtypes import DType, f32, s64, u32, u64
from ptxgen.kernels.tiles.shared_tile import Offset
from ptxgen.kernels.tiles.thread_map import ThreadMap
from ptxgen.plan import Dim, Plan, Symbol, Tensor, ceil_div
from ptxgen.ptx.targets import Target

_LARGEST_U32 = 2**32 - 1
_THREADS, _TILE = 256, 1024  # a tile's elements
_WIDTHS = (4, warp.SIZE, _TILE)
_SHORTEST_TRANSPOSED = 8  # a side that is shorter would leave most of a square tile empty


class Form(NamedTuple):
    """A block copies a tile of the last two of `rank` axes."""

    rank: int
    columns: int  # of the tile
    transposes: bool  # the source's neighbours lie down a column


class _Axis(NamedTuple):
    size: int
    read: int
    write: int


def copy_form(shape: Sequence[int], source: Sequence[int], destination: Sequence[int]) -> tuple[Form, dict[str, int]]:
    """The `strided_copy` for two tensors' strides in elements, and the values of its symbols."""
    *outer, inner = _fewest_axes(shape, source, destination)
    closer = [axis for axis in outer if 0 < abs(axis.read) < abs(inner.read) and axis.size >= _SHORTEST_TRANSPOSED]
    if transposes := bool(closer) and inner.size >= _SHORTEST_TRANSPOSED:
        outer.append(outer.pop(outer.index(min(closer, key=lambda axis: abs(axis.read)))))
        columns = warp.SIZE
    else:  # the widest of the tiles that leave the fewest threads idle
        height = outer[-1].size
        columns = min(
            reversed(_WIDTHS), key=lambda width: ceil_div(height, _TILE // width) * ceil_div(inner.size, width)
        )
    axes = [*outer, inner]
    symbols = zip(_shape(len(axes)), _strides("source", len(axes)), _strides("destination", len(axes)), strict=True)
    sizes = {
        symbol.name: value
        for three, axis in zip(symbols, axes, strict=True)
        for symbol, value in zip(three, axis, strict=True)
    }
    return Form(len(axes), columns, transposes), sizes


def strided_copy(source: DType, destination: DType, form: Form, target: Target) -> Plan:
    """Any strides to any strides. If the dtypes differ, they are ids on their way to u32."""
    b, shape = Builder("strided_copy", target, _THREADS), _shape(form.rank)
    origin = b.tensor(Tensor("source", source, shape, _strides("source", form.rank), "input", source.size))
    copy = b.tensor(
        Tensor("destination", destination, shape, _strides("destination", form.rank), "output", destination.size)
    )
    counts = (*shape[:-2], ceil_div(shape[-2], _TILE // form.columns), ceil_div(shape[-1], form.columns))
    *batch, down, across = _unravelled(b, b.block.x, counts)
    corner = (*batch, b.mul_wide(down, _TILE // form.columns), b.mul_wide(across, form.columns))

    threads = ThreadMap.widest(_TILE // form.columns, form.columns, 1, _THREADS)
    own, offsets = threads.position(b.thread.x), threads.offsets
    turned = ((own[1], own[0]), [(right, below) for below, right in offsets]) if form.transposes else (own, offsets)
    elements = [place.load(source, inside) for place, inside in _places(origin, corner, *turned)]
    if source != destination:  # a negative id is huge once it is unsigned, and so is padding too
        elements = [element.to(s64).to(u64).min(_LARGEST_U32).to(u32) for element in elements]
    if form.transposes:
        elements = _transposed(b, elements, threads)
    for (place, inside), element in zip(_places(copy, corner, own, offsets), elements, strict=True):
        place.store(element, when=inside)
    return Plan(b.launch(reduce(operator.mul, counts)))


def one(target: Target) -> Plan:
    """Writes a single f32 of 1."""
    b = Builder("one", target, 1)
    b.tensor(Tensor.dense("destination", f32, (1,), "output"))[0] = 1.0
    return Plan(b.launch(1))


def _fewest_axes(shape: Sequence[int], reads: Sequence[int], writes: Sequence[int]) -> list[_Axis]:
    """Two or more, in the order of the destination. What it holds only once is written only once."""
    axes: list[_Axis] = []
    for size, read, write in sorted(zip(shape, reads, writes, strict=True), key=lambda axis: -abs(axis[2])):
        if size > 1 and write:
            outer = axes.pop().size if axes and axes[-1][1:] == (size * read, size * write) else 1
            axes.append(_Axis(outer * size, read, write))
    return [_Axis(1, 0, 0)] * (2 - len(axes)) + axes


def _shape(rank: int) -> tuple[Symbol, ...]:
    """The axes before the last two count blocks, so 32 bits hold them."""
    return tuple(Symbol(f"size{axis}", u32 if axis < rank - 2 else u64) for axis in range(rank))


def _strides(name: str, rank: int) -> tuple[Symbol, ...]:
    return tuple(Symbol(f"{name}_stride{axis}", s64) for axis in range(rank))


def _unravelled(b: Builder, position: Value, counts: Sequence[Dim]) -> list[Value]:
    index: list[Value] = []
    for axis in range(len(counts) - 1, 0, -1):
        count = b.size(counts[axis], f"tiles{axis}").to(u32)
        outer = position // count
        index.insert(0, position - outer * count)
        position = outer
    return [position, *index]


def _places(
    view: TensorView, corner: Sequence[Value], own: tuple[Value, Value], offsets: Sequence[Offset]
) -> list[tuple[Pointer, Value]]:
    """The elements at `offsets` from this thread's `own` in the tile, and whether the tensor has each."""
    *batch, top, left = corner
    row, column = top + own[0].to(u64), left + own[1].to(u64)
    first, (height, width) = view.pointer(*batch, row, column), view.shape[-2:]
    pitch, step = (view.stride(len(batch) + axis).to(u64) for axis in range(2))
    return [
        (view.moved(view.moved(first, pitch, down), step, across), (row + down < height) & (column + across < width))
        for down, across in offsets
    ]


def _transposed(b: Builder, elements: Sequence[Value], threads: ThreadMap) -> list[Value]:
    """Through shared memory, where an element has a bank to itself and each row starts a bank later."""
    dtype, (row, column) = elements[0].dtype, threads.position(b.thread.x)
    cell = max(4, dtype.size)
    pitch = (threads.columns + 1) * cell
    start = b.shared(threads.rows * pitch)
    written, read = start + (column * pitch + row * cell), start + (row * pitch + column * cell)
    for down, element in zip(threads.row_offsets, elements, strict=True):
        (written + down * cell).store(element)
    b.barrier()
    return [(read + down * pitch).load(dtype) for down in threads.row_offsets]
