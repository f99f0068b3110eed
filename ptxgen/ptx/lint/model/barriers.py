"""The operands of `bar` and `barrier`."""

from typing import NamedTuple

from ptxgen.ptx import ir
from ptxgen.ptx.lint.model.names import Op


class Barrier(NamedTuple):
    number: ir.Operand
    threads: ir.Operand | None  # without one, it waits for the whole block


def as_barrier(op: Op) -> Barrier | None:
    """None for anything else, a warp's or a cluster's barrier included."""
    if op.words[0] not in ("bar", "barrier") or "warp" in op.words or "cluster" in op.words:
        return None
    operands = op.operands[1:-1] if "red" in op.words else op.operands
    return Barrier(operands[0], operands[1] if len(operands) > 1 else None) if operands else None
