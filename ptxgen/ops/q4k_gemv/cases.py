"""Shapes at which Q4_K kernels go wrong, fitted to a kernel's tile."""

from ptxgen.dtypes import f16
from ptxgen.kernels.matmul import TiledCases
from ptxgen.opdef.cases import Case
from ptxgen.opdef.traits import KernelTraits
from ptxgen.ops.q4k_gemv.op import BLOCK, Q4kGemv, Q4kShape

_MOST_RESIDENT_THREADS = 1024  # on an SM, with the registers that these kernels take


class Q4kCases(TiledCases):
    def tile_edges(self, op: Q4kGemv, traits: KernelTraits, far: bool) -> list[Case]:
        """None is `far`: the rows have no padding, so only gigabytes of weights would reach that far."""
        m, n, k = traits.tile
        resident = _MOST_RESIDENT_THREADS // traits.threads

        def case(
            purpose: str, columns: int, rows: int, depth: int, hot: int | None = None, sms: int | None = None
        ) -> Case:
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

    def one_tile(self, op: Q4kGemv, traits: KernelTraits, k: int, like: Q4kShape | None) -> Q4kShape:
        m, n, _ = traits.tile
        return Q4kShape(min(like.m, m), min(like.n, n), k) if like else Q4kShape(m, n, k)


CASES = Q4kCases()
# gpu-check runs a kernel for each, and tunes on the last. A test holds them to every value of every key.
HARDWARE_PROBLEMS = {
    "q4k": (Q4kGemv(f16, f16), Q4kShape(1, 14336, 4096)),
    "q4k swiglu": (Q4kGemv(f16, f16, "swiglu"), Q4kShape(8, 14336, 4096)),
    "q4k f32": (Q4kGemv(gate_up="separate"), Q4kShape(1, 4096, 14336)),
    "q4k_gemv tuning": (Q4kGemv(f16, f16), Q4kShape(4, 1024, 2048)),
}
