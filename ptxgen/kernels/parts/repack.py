"""A first launch that copies an unaligned operand into aligned scratch, so that the GEMM can use its widest copies."""

from dataclasses import replace

from ptxgen.builder import Builder
from ptxgen.dtypes import b16, b32
from ptxgen.kernels.parts.elementwise import THREADS, vector_grid, vector_position
from ptxgen.ops.gemm import BATCH, storage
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


def repack(operand: Tensor, target: Target) -> Launch:
    b = Builder(f"gemm_repack_{operand.name}", target, THREADS)
    source, copy = b.tensor(operand), b.tensor(repacked(operand))
    (rows, length, _), size = storage(operand), operand.dtype.size
    batches, vector = minimum(BATCH, maximum(minimum(operand.strides[0], 1) * BATCH, 1)), WIDEST_ACCESS // size
    batch, row, column = vector_position(b, batches, rows, length, vector)

    b.comment("Copy one vector, with zeros past the end of the row")
    indices = (batch, row, column) if operand.strides[2] == 1 else (batch, column, row)
    first, left, element = source.pointer(*indices), b.size(length) - column, b16 if size == 2 else b32
    copy.pointer(*indices).store(*((first + index * size).load(element, left > index) for index in range(vector)))
    return b.launch(vector_grid(batches, rows, length, vector))
