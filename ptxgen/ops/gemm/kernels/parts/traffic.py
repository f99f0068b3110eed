"""What a GEMM's operands and its helper launches cost in memory traffic."""

import math

from ptxgen.kernels.cost import streaming
from ptxgen.opdef.gpus import Gpu
from ptxgen.ops.gemm.op import Gemm, GemmShape
from ptxgen.plan import ceil_div
from ptxgen.plan.tensor import WIDEST_ACCESS


def memory_traffic(op: Gemm, shape: GemmShape, gpu: Gpu, tile: tuple[int, int, int], band: int, wave: int) -> float:
    """Operands that do not stay in L2 are read again by each wave of blocks."""
    (rows, columns, _), size = tile, op.a_dtype.size
    down, across = ceil_div(shape.m, rows), ceil_div(shape.n, columns)
    height = min(down, max(band, math.ceil(wave / across)))
    a, b = shape.m * shape.k * size, shape.n * shape.k * size
    a_reads = 1.0 if height * rows * shape.k * size < gpu.l2_size / 2 else max(1.0, across * height / wave)
    b_reads = 1.0 if b < gpu.l2_size / 2 else down / height
    return op.bytes_moved(shape) + shape.batch * (a * (a_reads - 1) + b * (b_reads - 1))


def epilogue_bytes(op: Gemm, stored: float) -> float:
    """For each accumulator, if storing an element of the output is worth `stored` bytes."""
    return (stored + op.bytes_read_per_output) / op.halves


def helpers(op: Gemm, shape: GemmShape, gpu: Gpu, partials: int, repack: bool, launch: float) -> float:
    """The launches before and after the GEMM: each writes something and reads it back."""
    moved = [8 * partials * shape.batch * shape.m * shape.n] if partials > 1 else []
    for alignment, extent in ((op.alignment.a, shape.m), (op.alignment.b, shape.n)):
        if repack and alignment < WIDEST_ACCESS:
            moved.append(2 * shape.batch * extent * shape.k * op.a_dtype.size)
    return sum(launch + streaming(size, gpu) for size in moved)
