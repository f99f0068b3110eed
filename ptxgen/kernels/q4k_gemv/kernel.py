"""The Q4_K kernel. A block walks down the weights a tile at a time; its warps share out the tile's rows and its k."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce

from ptxgen.builder import Builder, Pointer, TensorView, Value, Var, warp
from ptxgen.dtypes import f16, f32, u32, u64
from ptxgen.kernels.parts.activations import activate
from ptxgen.kernels.q4k_gemv.blocks import Quarter
from ptxgen.kernels.q4k_gemv.config import STRIP, Q4kConfig
from ptxgen.kernels.q4k_gemv.product import Product
from ptxgen.kernels.q4k_gemv.resources import check, grid, partial_bytes, resident_blocks
from ptxgen.ops.q4k_gemv import BLOCK, BLOCK_BYTES, K, M, N, Q4kGemv
from ptxgen.plan import Plan
from ptxgen.plan.expr import SMS
from ptxgen.ptx.targets import Target

_WARP_BYTES = warp.SIZE * f32.size
_EARLY_TURNS = 2  # prefetched while the launch before still runs: all of a small matrix


def entry_name(op: Q4kGemv) -> str:
    plain = {(f32, f32): "vectorized", (f16, f16): "fp16"}.get((op.a_dtype, op.out_dtype), "mixed")
    kind = {None: plain, "separate": "fused_gate_up", "swiglu": "swiglu"}[op.gate_up]
    return f"{'batched_' * op.batched}{kind}_q4k_gemv"


def plan(kind: type[Product], op: Q4kGemv, config: Q4kConfig, target: Target) -> Plan:
    check(kind, op, config, target)
    resident = resident_blocks(kind, op, config, target)
    b = Builder(entry_name(op), target, config.threads, resident)
    product = kind(b, op, config)
    work = _Work(product)

    # Whenever the block is about to wait, the weights that it needs next are already on their way to L2.
    if target.has("clusters"):
        for turn in range(_EARLY_TURNS):
            work.prefetch(b.block.x, b.constant(u32, turn * config.warps[1]))
        b.let_next_launch_start()
        b.await_earlier_launch()
    with work.first_columns() as column, b.range(b.block.x, work.tiles, b.grid.x, name="tiles") as tile:
        sums = [[b.var(f32, 0.0) for _ in range(kind.sums(config.columns))] for _ in range(work.strips)]
        with b.range(0, work.blocks, config.piece, name="pieces") as start:
            count = (work.blocks - start).min(config.piece)
            quarters = work.first_quarters(tile, start, count)
            with b.if_((work.blocks > config.piece) | (tile == b.block.x)):  # all of x may still be there
                product.fill(work.rows_of_x(column, start), count)
                b.barrier()
            work.multiply(quarters, count, sums)
            with b.if_(start + config.piece < work.blocks):
                work.prefetch(tile, start + config.piece)
                b.barrier()
        work.prefetch(tile + b.grid.x, b.constant(u32, 0))
        work.share([product.finish(each) for each in sums])
        b.barrier()
        work.store(tile, column)
        b.barrier()
    return Plan(b.launch(grid(config, op.m, N, SMS * resident)), requirements=op.requirements)


class _Work:
    """The kernel's parameters, and a thread's share of a tile."""

    def __init__(self, product: Product) -> None:
        self.product, self.b, self.op, self.config = product, product.b, product.op, product.config
        b, op, config = self.b, self.op, self.config
        self.outputs = [b.tensor(output) for output in op.outputs]
        self.matrices = [b.tensor(matrix).start for matrix in op.matrices]
        self.x = b.tensor(op.x)
        self.k, self.n = b.size_as("k_dim", K), b.size_as("n_dim", N)
        self.m = b.size_as("m_dim", M) if op.batched else b.constant(u32, 1)
        self.blocks, self.tiles = self.k // BLOCK, (self.n + (config.tile[1] - 1)) // config.tile[1]
        self.down, self.across = product.warp // config.warps[1], product.warp % config.warps[1]
        self.strips = config.strips * len(op.matrices)
        self.results = product.results(config.columns)
        self.partials = b.shared(partial_bytes(type(product), op, config)) + product.lane * f32.size

    @contextmanager
    def first_columns(self) -> Iterator[Value]:
        b, columns = self.b, self.config.columns
        if not self.op.batched:
            yield b.constant(u32, 0)
            return
        with b.range(b.block.y * columns, self.m, b.grid.y * columns, name="columns") as first:
            yield first

    def rows_of_x(self, first: Value, block: Value) -> list[Pointer]:
        """Rows past the end repeat the last, here and in the weights. Their results are not stored."""
        rows = ((first + index).min(self.m - 1) for index in range(self.config.columns))
        return [self._element(self.x, row, self.k, block * BLOCK) for row in rows]

    def prefetch(self, tile: Value, start: Value) -> None:
        """What this warp loads in the turn that begins at the block `start`."""
        block = start + self.across
        with self.b.if_((tile < self.tiles) & (block < self.blocks)):
            offset = self.product.t * (BLOCK_BYTES // 4)
            for pointer in self._rows_of_weights(tile, block):
                (pointer + offset).prefetch()

    def first_quarters(self, tile: Value, start: Value, count: Value) -> list[Quarter]:
        rows = self._rows_of_weights(tile, start + self.across)
        quarters, any_left = [Quarter(self.b, row, self.product.t) for row in rows], self.across < count
        for quarter in quarters:
            quarter.load(any_left)
        return quarters

    def multiply(self, quarters: Sequence[Quarter], count: Value, sums: Sequence[Sequence[Var]]) -> None:
        """A turn ends with the next turn's loads. At its start, ptxas would put half of them off until they are due."""
        step = self.config.warps[1]
        with self.b.range(self.across, count, step, name="blocks") as block:
            any_left = block + step < count
            self.product.multiply(quarters, block, sums)
            for quarter in quarters:
                quarter.load(any_left, ahead=step)

    def share(self, strips: Sequence[Sequence[Value]]) -> None:
        """The partial sums lie by [warp along k, matrix, warp along n, strip, result, lane]."""
        config, each = self.config, self.config.strips * self.results
        own = self.partials + (self.across * (len(self.matrices) * config.warps[0]) + self.down) * (each * _WARP_BYTES)
        for index, value in enumerate(value for results in strips for value in results):
            matrix, place = divmod(index, each)
            (own + (matrix * config.warps[0] * each + place) * _WARP_BYTES).store(value)

    def store(self, tile: Value, first_column: Value) -> None:
        """Add up the warps' sums, always in one order."""
        b, config, product, matrices = self.b, self.config, self.product, len(self.matrices)
        places = config.tile[1] // STRIP * self.results
        with b.range(product.warp, places, config.warp_count, name="outputs") as place:
            first, step = self.partials + place * _WARP_BYTES, places * _WARP_BYTES
            parts = [(first + index * step).load(f32) for index in range(config.warps[1] * matrices)]
            totals = [reduce(Value.__add__, parts[matrix::matrices]) for matrix in range(matrices)]
            if self.op.gate_up == "swiglu":
                totals = [activate(b, "silu", totals[0]) * totals[1]]
            row = tile * config.tile[1] + place // self.results * STRIP + product.row
            column = product.column(place % self.results)
            inside = (row < self.n) & (column < (self.m - first_column).min(config.columns))
            for output, total in zip(self.outputs, totals, strict=True):
                self._element(output, first_column + column, self.n, row).store(total.to(output.dtype), when=inside)

    def _rows_of_weights(self, tile: Value, block: Value) -> list[Pointer]:
        b, config = self.b, self.config
        first = b.mad(tile, config.tile[1], b.mad(self.down, config.strips * STRIP, self.product.row))
        rows = [(first + strip * STRIP).min(self.n - 1) for strip in range(config.strips)]
        starts, pitch = [self._moved(each, block, BLOCK_BYTES) for each in self.matrices], self.blocks * BLOCK_BYTES
        return [self._moved(start, row, pitch) for start in starts for row in rows]

    def _moved(self, pointer: Pointer, steps: Value, size: Value | int) -> Pointer:
        return replace(pointer, base=self.b.mad_wide(steps, size, pointer.base))

    def _element(self, tensor: TensorView, row: Value, length: Value, index: Value) -> Pointer:
        elements = self.b.mad_wide(row, length, index.to(u64))
        return replace(tensor.start, base=self.b.mad(elements, tensor.dtype.size, tensor.start.base))
