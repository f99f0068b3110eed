"""Shapes at which Q4_K kernels go wrong, fitted to a kernel's tile."""

from ptxgen.kernels.family import Outline
from ptxgen.ops.q4k_gemv import BLOCK, Q4kGemv, Q4kShape
from ptxgen.verify.case import Case

_MOST_RESIDENT_THREADS = 1024  # on an SM, with the registers that these kernels take


def awkward_cases(op: Q4kGemv, outline: Outline, far: bool) -> list[Case]:
    """None is `far`: the rows have no padding, so only gigabytes of weights would reach that far."""
    m, n, k = outline.tile
    resident = _MOST_RESIDENT_THREADS // outline.threads

    def case(purpose: str, columns: int, rows: int, depth: int, hot: int | None = None, sms: int | None = None) -> Case:
        return Case(purpose, op, Q4kShape(columns if op.batched else 1, rows, depth, hot), sms)

    one_hot, (stored_rows, stored_k) = "one-hot x", (n + 1, 2 * BLOCK)
    if op.weights and op.weights.k:
        one_hot, (stored_rows, stored_k) = "one-hot x on the file's weights", (min(n, op.weights.n), op.weights.k)
    return [
        case("ragged in m and n, x in two pieces", m + 1, n + 5, k + BLOCK),
        case("several tiles to a block", max(1, m - 1), (resident + 1) * n - 3, min(k, 3 * BLOCK), sms=1),
        case("one element", 1, 1, BLOCK),
        case(one_hot, m, stored_rows, stored_k, hot=stored_k - 27),
        case("nothing to sum", 3, 7, 0),
        case("an empty output", 2, 0, BLOCK),
    ]


def one_tile(op: Q4kGemv, outline: Outline, k: int, like: Q4kShape | None) -> Q4kShape:
    m, n, _ = outline.tile
    return Q4kShape(min(like.m, m), min(like.n, n), k) if like else Q4kShape(m, n, k)
