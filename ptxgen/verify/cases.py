"""The shapes that a kernel is run on beside its spec's own, whatever the op."""

from importlib import import_module

from ptxgen.kernels.family import Outline
from ptxgen.ops import Op, Shape
from ptxgen.verify.case import Case
from ptxgen.verify.ops.gemm import fitted

__all__ = ["Case", "awkward_cases", "fitted", "one_tile"]


def awkward_cases(op: Op, outline: Outline, far: bool = True) -> list[Case]:
    """With `far`, one case has rows billions of elements apart: free on the emulator, gigabytes on a GPU."""
    cases: list[Case] = import_module(f"ptxgen.verify.ops.{op.name}").awkward_cases(op, outline, far)
    return cases


def one_tile(op: Op, outline: Outline, k: int, like: Shape | None = None) -> Shape:
    """A block's worth of output with this k, no larger than the shape that it is `like`."""
    shape: Shape = import_module(f"ptxgen.verify.ops.{op.name}").one_tile(op, outline, k, like)
    return shape
