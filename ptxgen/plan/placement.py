"""One tensor laid out in a device's memory, with poison in every byte that is not an element."""

import math
from collections.abc import Iterator

import numpy as np

from ptxgen.errors import LaunchError
from ptxgen.plan.arrays import Array, array_dtype
from ptxgen.plan.device import POISON, Device
from ptxgen.plan.expr import Sizes, evaluate
from ptxgen.plan.tensor import Tensor

# Padding up to this size moves and is checked with the data. Of a wider gap only the edges are, so that a few rows
# with a huge stride stay cheap.
_WIDEST_GAP = 1 << 20
_MARGIN = 256

_Window = tuple[tuple[int | slice, ...], int, int, int]


class Layout:
    """A tensor's shape and byte strides for given sizes, starting `offset` elements into its buffer."""

    def __init__(self, tensor: Tensor, sizes: Sizes, offset: int = 0) -> None:
        self.tensor = tensor
        self.dtype = array_dtype(tensor.dtype)
        self.strides = tuple(evaluate(stride, sizes) * tensor.dtype.size for stride in tensor.strides)
        shape = (evaluate(size, sizes) for size in tensor.shape)
        # A broadcast axis is stored once.
        self.shape = tuple(size if stride else min(size, 1) for size, stride in zip(shape, self.strides, strict=True))
        self.start = offset * tensor.dtype.size
        self.size = self.start + tensor.span(sizes)
        self.payload = math.prod(self.shape) * tensor.dtype.size

    def elements(self, image: Array, index: tuple[int | slice, ...], first: int) -> Array:
        """The elements that `index` selects, as a view of bytes that hold the first of them at `first`."""
        axes = [axis for axis, chosen in enumerate(index) if isinstance(chosen, slice)]
        return np.ndarray([self.shape[a] for a in axes], self.dtype, image, first, [self.strides[a] for a in axes])

    def touched(self, page: int) -> int:
        """At most how many bytes the windows cover, in whole pages."""
        reach, far = self._split_axes()
        return min(self.size + page, math.prod(self.shape[axis] for axis in far) * (reach + 2 * page))

    def _split_axes(self) -> tuple[int, list[int]]:
        """The bytes that one window reaches over, and the axes along which each step takes a new window."""
        reach, far = self.dtype.itemsize, list[int]()
        for axis in sorted(range(len(self.shape)), key=self.strides.__getitem__):
            if self.shape[axis] > 1 and (far or self.strides[axis] - reach > _WIDEST_GAP):
                far.append(axis)
            else:
                reach += max(0, self.shape[axis] - 1) * self.strides[axis]
        return reach, far

    def windows(self) -> Iterator[_Window]:
        """Stretches of the buffer that cover every element: (index, first element's byte, start, stop)."""
        if 0 in self.shape:
            return
        reach, far = self._split_axes()
        for position in np.ndindex(*(self.shape[axis] for axis in far)):
            chosen = dict(zip(far, position, strict=True))
            first = self.start + sum(at * self.strides[axis] for axis, at in chosen.items())
            index = tuple(chosen.get(axis, slice(None)) for axis in range(len(self.shape)))
            yield index, first, max(0, first - _MARGIN), min(self.size, first + reach + _MARGIN)


class Placement:
    def __init__(self, device: Device, layout: Layout) -> None:
        self.device, self.layout = device, layout
        self.base = device.allocate(layout.tensor.name, layout.size, read_only=layout.tensor.role == "input")
        self.address = self.base + layout.start

    def write(self, values: Array) -> None:
        layout = self.layout
        if values.dtype != layout.dtype or (values.shape != layout.shape and (values.size or math.prod(layout.shape))):
            raise LaunchError(
                f"{layout.tensor.name} must be {layout.dtype} of shape {layout.shape}, "
                f"not {values.dtype} of shape {values.shape}"
            )
        for index, first, start, stop in layout.windows():
            image = np.full(stop - start, POISON, np.uint8)
            layout.elements(image, index, first - start)[...] = values[index]
            self.device.upload(self.base + start, image)

    def read(self) -> tuple[Array, int | None]:
        """The elements, and the byte offset of a write to the padding around them if there was one."""
        layout = self.layout
        values, stray = np.empty(layout.shape, layout.dtype), None
        for index, first, start, stop in layout.windows():
            image = self.device.download(self.base + start, stop - start)
            elements = layout.elements(image, index, first - start)
            values[index] = elements
            bits = np.dtype(f"u{layout.dtype.itemsize}")
            elements.view(bits)[...] = np.iinfo(bits).max
            if stray is None and image.min() != POISON:
                stray = start + int(np.argmax(image != POISON))
        return values, stray
