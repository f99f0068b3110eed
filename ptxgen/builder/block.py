"""What all the threads of a block do together. Every one of them must reach it."""

from ptxgen.builder import warp
from ptxgen.builder.builder import Builder
from ptxgen.builder.values import Value
from ptxgen.errors import BuildError


def reduce(b: Builder, value: Value, how: str = "sum") -> Value:
    """The `sum`, `max` or `min` of a 32-bit value over the block. Every thread gets the same bits."""
    warps, rest = divmod(b.threads, warp.SIZE)
    if rest:
        raise BuildError(f"a reduction over a block needs whole warps, not {b.threads} threads")
    value = warp.reduce(value, how)
    if warps == 1:
        return value
    width, height, depth = b.dimensions
    thread = b.thread.x if height * depth == 1 else b.mad(b.mad(b.thread.z, height, b.thread.y), width, b.thread.x)
    size, slots = value.dtype.size, b.shared(warps * value.dtype.size)
    (slots + thread // warp.SIZE * size).store(value, when=thread % warp.SIZE == 0)
    b.barrier()
    total = slots.load(value.dtype)
    for index in range(1, warps):
        total = warp.combine(total, (slots + index * size).load(value.dtype), how)
    b.barrier()  # so that, in a loop, no warp overwrites what another has yet to read
    return total
