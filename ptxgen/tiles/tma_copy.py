"""Copying one GEMM operand into shared memory by TMA, a k step at a time."""

from dataclasses import dataclass

from ptxgen.builder import Builder, Mbarrier, Pointer, Value, tma
from ptxgen.plan import Dim, Requirement, Tensor, maximum, minimum
from ptxgen.plan.tensor import WIDEST_ACCESS
from ptxgen.plan.tensor_map import STRIDE_LIMIT, Boxes
from ptxgen.tiles.operand_copy import OperandTile

_SWIZZLED_ROWS = 8


def batch_boxes(b: Builder, name: str, matrices: Tensor, shape: tuple[Dim, ...], rows: int, width: int) -> Value:
    """A tensor map of [batch, rows, columns], cut to `shape`, whose boxes are `rows` stored rows of `width` bytes."""
    outer, inner = (1, 2) if matrices.strides[2] == 1 else (2, 1)
    size, stride = matrices.dtype.size, matrices.strides[0]
    rule = f"the batches of {matrices.name} must lie less than 2^40 bytes apart"
    b.require(Requirement.at_most(stride, STRIDE_LIMIT // size - 1, rule))
    # A broadcast batch becomes a single one, with some stride that the driver takes.
    dims = shape[inner], shape[outer], maximum(minimum(stride, 1) * shape[0], 1)
    strides = matrices.strides[outer] * size, maximum(stride * size, WIDEST_ACCESS)
    swizzle = width if width > WIDEST_ACCESS else 0
    return b.tensor_map(name, Boxes(matrices, dims, strides, (width // size, rows, 1), swizzle))


def batch_coordinate(b: Builder, matrices: Tensor, batch: Value) -> Value:
    return batch * b.size(minimum(matrices.strides[0], 1), f"{matrices.name}_is_batched")


def box_grid(tile: OperandTile, sharers: int) -> tuple[int, int] | None:
    """The rows of a box and the panels that each of `sharers` blocks loads, if the tile can be shared out evenly."""
    rows, panels = tile.shared.rows, tile.shared.panels
    if panels % sharers == 0:
        return rows, panels // sharers
    return (rows // sharers, panels) if rows % (sharers * _SWIZZLED_ROWS) == 0 else None


@dataclass(frozen=True, eq=False)
class Sharing:
    """`count` blocks need the same tile. This one loads part number `part` of it, for all in the mask `receivers`."""

    count: int = 1
    part: Value | int = 0
    receivers: Value | None = None


@dataclass(frozen=True, eq=False)
class Origin:
    """Where a tile's first box comes from, for all of its k steps."""

    tensor_map: Value
    batch: Value
    outer: Value


class TmaCopy:
    """TMA fills what lies past any edge with zeros, so nothing is masked. `last_k` ends the last batch early."""

    def __init__(self, b: Builder, tile: OperandTile, start: Pointer, sharers: int, last_k: Dim | None = None) -> None:
        grid = box_grid(tile, sharers)
        assert grid
        self._b, self._tile, self._start, (self._rows, self._panels) = b, tile, start, grid
        tensor, width = tile.tensor, tile.shared.panel_width
        self.maps = [batch_boxes(b, f"{tensor.name}_map", tensor, tensor.shape, self._rows, width)]
        if last_k is not None:
            shape = tuple(last_k if axis == tile.k_axis else size for axis, size in enumerate(tensor.shape))
            self.maps.append(batch_boxes(b, f"{tensor.name}_last_map", tensor, shape, self._rows, width))

    def origin(self, batch: Value, outer: Value) -> Origin:
        b, tensor, tensor_map = self._b, self._tile.tensor, self.maps[0]
        if len(self.maps) > 1:
            tensor_map = b.select(batch + 1 == b.size(tensor.shape[0]), self.maps[1], tensor_map)
        return Origin(tensor_map, batch_coordinate(b, tensor, batch), outer)

    def load(self, origin: Origin, k: Value, stage: Value, arrival: Mbarrier, sharing: Sharing) -> None:
        """Start this block's part of the step at `k`, into the stage at byte `stage`."""
        shared = self._tile.shared
        width = shared.panel_width // shared.element_size
        row, column = (origin.outer, k) if self._tile.k_major else (k, origin.outer)
        destination = self._start + stage
        if sharing.count > 1:
            down, across = (self._rows, 0) if self._rows < shared.rows else (0, self._panels * width)
            row, column = (
                row + sharing.part * down if down else row,
                column + sharing.part * across if across else column,
            )
            destination += sharing.part * shared.offset(down, across)
        for across in range(0, self._panels * width, width):
            corner = column + across, row, origin.batch
            tma.load(destination + shared.offset(0, across), origin.tensor_map, corner, arrival, sharing.receivers)
