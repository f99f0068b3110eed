"""The k loop: each thread adds outer products to its own tile of accumulators."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import product

from ptxgen.builder import Builder, Pointer, Value, warp
from ptxgen.dtypes import f32
from ptxgen.kernels.tiles.fragment import Fragment
from ptxgen.ops.gemm.kernels.parts.copy_pipeline import CopyPipeline
from ptxgen.ops.gemm.kernels.parts.scheduler import Tile
from ptxgen.ops.gemm.kernels.regtile.config import LANES, VECTOR, RegtileConfig
from ptxgen.ops.gemm.kernels.regtile.resources import RegtileOperand


class _Factors:
    """A thread's rows of a or columns of b: runs of `run`, taking turns with those of the other `lanes`."""

    def __init__(
        self, tile: RegtileOperand, start: Pointer, first: Value, lane: Value, lanes: int, count: int, run: int
    ) -> None:
        self._k_major, self._shared, self._dtype = tile.k_major, tile.shared, tile.tensor.dtype
        self.own = first + lane * run
        self.offsets = [index // run * run * lanes + index % run for index in range(count)]
        self._k_distance = self._distance(0, 1)
        self._start = start + (self._shared.row_start(self.own) if self._k_major else self.own * self._dtype.size)

    def reader(self, stage: Value, first_k: Value | int) -> Callable[[int, int], Value]:
        """Gives the factor at an offset and a k, loading its vector when that is first wanted."""
        start = self._start + stage + first_k * self._k_distance

        @cache
        def vector(outer: int, k: int) -> list[Value]:
            return [each.to(f32) for each in (start + self._distance(outer, k)).load_vector(self._dtype, VECTOR)]

        def factor(outer: int, k: int) -> Value:
            within = (k if self._k_major else outer) % VECTOR
            return (vector(outer, k - within) if self._k_major else vector(outer - within, k))[within]

        return factor

    def _distance(self, outer: int, k: int) -> int:
        return self._shared.offset(outer, k) if self._k_major else self._shared.offset(k, outer)


class RegtileMainloop:
    """Operands keep their order in shared memory, so every layout has 16-byte copies and loads. k is summed upwards."""

    def __init__(self, b: Builder, operands: Sequence[RegtileOperand], config: RegtileConfig, tile: Tile) -> None:
        self._b, self._config = b, config
        self._pipeline = CopyPipeline(b, operands, config.stages, tile)

        b.comment("Addresses for the loads of factors")
        index, lane = b.thread.x // warp.SIZE, b.thread.x % warp.SIZE
        # Half a warp is 8 rows by 2 columns, so that it reads at most one row of banks of either operand.
        lane_row, lane_column = lane // 2 % LANES[0], lane // 16 * 2 + lane % 2
        (lhs, *rhs), (rows, columns), starts = operands, config.thread_tile, self._pipeline.starts
        top = index % config.warps[0] * config.warp_tile[0]
        left = index // config.warps[0] * (config.warp_tile[1] // len(rhs))
        self._lhs = _Factors(lhs, starts[0], top, lane_row, LANES[0], rows, 1 if lhs.k_major else VECTOR)
        # A gated GEMM has two tiles of b, and a thread takes the same columns of each.
        self._rhs = [
            _Factors(each, start, left, lane_column, LANES[1], columns // len(rhs), VECTOR)
            for each, start in zip(rhs, starts[1:], strict=True)
        ]
        self._width = rhs[0].extent
        self._columns = [half * self._width + across for half, each in enumerate(self._rhs) for across in each.offsets]
        self._accumulators = {place: b.var(f32, 0.0) for place in product(self._lhs.offsets, self._columns)}

    def multiply(self) -> Fragment:
        self._pipeline.run(lambda stage: self._add_products(stage, 0, self._config.tile[2]), self._add_in_a_loop)
        runs = {
            (down, across): tuple[Value, ...](self._accumulators[down, across + index] for index in range(VECTOR))
            for down, across in product(self._lhs.offsets, self._columns[::VECTOR])
        }
        rows, columns, _ = self._config.tile
        return Fragment(rows, columns, rows, self._lhs.own, self._rhs[0].own, runs)

    def _add_in_a_loop(self, stage: Value) -> None:
        """The last steps are too few to earn a second copy of a whole step's code."""
        with self._b.range(0, self._config.tile[2], VECTOR, name="products") as k:
            self._add_products(stage, k, VECTOR)

    def _add_products(self, stage: Value, first_k: Value | int, depth: int) -> None:
        of_a, of_b = self._lhs.reader(stage, first_k), [each.reader(stage, first_k) for each in self._rhs]
        downs, acrosses = self._lhs.offsets, self._columns
        for k, (index, down) in product(range(depth), enumerate(downs)):
            for across in reversed(acrosses) if index % 2 else acrosses:  # each shares a factor with the last
                total, (half, within) = self._accumulators[down, across], divmod(across, self._width)
                self._b.emit("fma.rn.f32", total, of_a(down, k), of_b[half](within, k), total)
