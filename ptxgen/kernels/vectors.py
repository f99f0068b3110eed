"""Reading the vectors that run along the output's rows or columns: biases and scales."""

from collections.abc import Iterator, Mapping, Sequence

from ptxgen.builder import Builder, TensorView, Value, warp
from ptxgen.dtypes import f32, s32
from ptxgen.kernels.tiles.fragment import Fragment

_MOST_HELD = 8  # by one thread for itself; more are spread over its warp


def load_along(
    b: Builder, vector: TensorView, first: tuple[Value, ...], offsets: Sequence[int], when: Value | None = None
) -> dict[int, Value]:
    """In f32, the elements at each offset along the last axis from the index `first`.

    They are zero past the end, and all of them if `when` is false.
    """
    return {offset: value.to(f32) for offset, value in _as_stored(b, vector, first, offsets, when).items()}


def _as_stored(
    b: Builder, vector: TensorView, first: tuple[Value, ...], offsets: Sequence[int], when: Value | None
) -> dict[int, Value]:
    start, dtype = vector.pointer(*first), vector.dtype
    left = vector.extent(len(first) - 1).to(s32) - first[-1].to(s32)
    left = left if when is None else b.select(when, left, 0)
    return {offset: (start + offset * dtype.size).load(dtype, left > offset) for offset in offsets}


def load_by_column(
    b: Builder, vector: TensorView, first: tuple[Value, ...], fragment: Fragment, when: Value | None = None
) -> Mapping[int, Value]:
    """The elements for a fragment's columns, where `first` is the index of its tile's first column."""
    *batch, column = first
    offsets = fragment.column_offsets
    if len(offsets) <= _MOST_HELD:
        return load_along(b, vector, (*batch, column + fragment.column), offsets, when)
    held = _as_stored(b, vector, (*batch, column + b.thread.x % warp.SIZE), range(0, fragment.columns, warp.SIZE), when)
    return _Spread(held, fragment.column, offsets)


class _Spread(Mapping[int, Value]):
    """A lane holds every 32nd element, and each is fetched by a shuffle when it is first wanted.

    That takes an eighth of the loads and of the registers, and until then nothing waits for the loads. A thread's own
    `column` must be below 8.
    """

    def __init__(self, held: dict[int, Value], column: Value, offsets: Sequence[int]) -> None:
        self._held, self._offsets = held, offsets
        self._lanes = {within: column + within for within in dict.fromkeys(each % warp.SIZE for each in offsets)}
        self._fetched: dict[int, Value] = {}

    def __getitem__(self, offset: int) -> Value:
        if offset not in self._fetched:
            within = offset % warp.SIZE
            held = self._held[offset - within] = self._held[offset - within].to(f32)
            self._fetched[offset] = warp.broadcast(held, self._lanes[within])
        return self._fetched[offset]

    def __iter__(self) -> Iterator[int]:
        return iter(self._offsets)

    def __len__(self) -> int:
        return len(self._offsets)
