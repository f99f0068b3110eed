"""The arithmetic of a tensor core: exact products, and a sum that is truncated, not rounded.

Hardware also drops low bits of the addends as it aligns them, so its last bits may differ. Truncating here gives
the same bias, which is what dominates the error of a long sum.
"""

from functools import cache

import numpy as np

from ptxgen.emulator.rounding import FORMATS
from ptxgen.plan.arrays import Array

_BEYOND_F32 = (1 << 29) - 1  # the bits of a float64's significand that an f32 lacks


@cache
def _table(kind: str) -> Array:
    form = FORMATS[kind]
    return form.decode(np.arange(1 << form.bits, dtype=f"u{form.bits // 8}"))


def element_values(packed: Array, kind: str) -> Array:
    """The elements packed along the last axis, as float64."""
    packed = np.ascontiguousarray(packed)
    if kind == "tf32":
        return np.asarray((packed.view(np.uint32) & 0xFFFFE000).view(np.float32).astype(np.float64))
    return _table(kind).take(packed.view(f"u{FORMATS[kind].bits // 8}"))


def accumulate(sums: Array, products: Array) -> Array:
    """f32 `sums` plus float64 `products`, which may have any shape with the same order."""
    total = sums.astype(np.float64)
    total.reshape(products.shape)[...] += products
    total.view(np.int64)[...] &= ~_BEYOND_F32
    return total.astype(np.float32)
