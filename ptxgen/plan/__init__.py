"""What to launch, as plain data: size expressions, tensors, launches, and the devices that run them."""

from ptxgen.plan.expr import Dim, Expr, Requirement, Symbol, ceil_div, evaluate, maximum, minimum
from ptxgen.plan.plan import Argument, Call, Launch, Plan
from ptxgen.plan.tensor import Tensor

__all__ = [
    "Argument",
    "Call",
    "Dim",
    "Expr",
    "Launch",
    "Plan",
    "Requirement",
    "Symbol",
    "Tensor",
    "ceil_div",
    "evaluate",
    "maximum",
    "minimum",
]
