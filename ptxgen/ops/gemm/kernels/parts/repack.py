"""A first launch that copies an unaligned operand into aligned scratch, so that the GEMM can use its widest copies."""

from dataclasses import replace
from functools import lru_cache

from ptxgen.builder import Builder, Value
from ptxgen.dtypes import b16, b32, u8, u32
from ptxgen.kernels.tiles.operand_copy import OperandTile
from ptxgen.ops.gemm.kernels.parts.elementwise import THREADS, await_earlier, vector_grid, vector_position
from ptxgen.ops.gemm.op import Gemm, storage
from ptxgen.plan import Dim, Launch, Tensor, ceil_div, maximum, minimum
from ptxgen.plan.tensor import WIDEST_ACCESS
from ptxgen.ptx.targets import Target


def repacked(operand: Tensor) -> Tensor:
    """The operand's aligned copy, stored in the same order. A broadcast batch stays broadcast."""
    rows, length, _ = storage(operand)
    vector = WIDEST_ACCESS // operand.dtype.size
    ld = ceil_div(length, vector) * vector
    inner: tuple[Dim, Dim] = (ld, 1) if operand.strides[2] == 1 else (1, ld)
    strides = (minimum(operand.strides[0], 1) * rows * ld, *inner)
    return replace(operand, name=f"{operand.name}_aligned", strides=strides, role="scratch", alignment=WIDEST_ACCESS)


@lru_cache(maxsize=256)
def operand_tiles(op: Gemm, tile: tuple[int, int, int], repack: bool = True) -> tuple[OperandTile, OperandTile]:
    """What a block holds of a and of b. With `repack`, an unaligned operand is read from its copy."""
    a, b = (repacked(each) if repack and each.alignment < WIDEST_ACCESS else each for each in (op.a, op.b))
    return OperandTile(a, 2, tile[0], tile[2]), OperandTile(b, 1, tile[1], tile[2])


def repack_launches(op: Gemm, target: Target, overlapped: bool = False) -> list[Launch]:
    return [repack(each, target, overlapped) for each in (op.a, op.b) if each.alignment < WIDEST_ACCESS]


def repack(operand: Tensor, target: Target, overlapped: bool = False) -> Launch:
    b = Builder(f"gemm_repack_{operand.name}", target, THREADS)
    source, copy = b.tensor(operand), b.tensor(repacked(operand))
    (rows, length, _), size, count = storage(operand), operand.dtype.size, operand.shape[0]
    batches, vector = minimum(count, maximum(minimum(operand.strides[0], 1) * count, 1)), WIDEST_ACCESS // size
    batch, row, column = vector_position(b, batches, rows, length, vector)

    b.comment("Copy one vector, with zeros past the end of the row")
    indices = (batch, row, column) if operand.strides[2] == 1 else (batch, column, row)
    first, left, element = source.pointer(*indices), b.size(length) - column, {1: u8, 2: b16, 4: b32}[size]
    destination = copy.pointer(*indices)
    await_earlier(b, overlapped)
    elements = [(first + index * size).load(element, left > index) for index in range(vector)]
    destination.store(*(_words(elements) if size == 1 else elements))
    return b.launch(vector_grid(batches, rows, length, vector))


def _words(octets: list[Value]) -> list[Value]:
    wide = [octet.to(u32) << index % 4 * 8 for index, octet in enumerate(octets)]
    return [wide[at] | wide[at + 1] | wide[at + 2] | wide[at + 3] for at in range(0, len(wide), 4)]
