"""Running emitted text and comparing it with a float64 reference."""

from ptxgen.verify.problem import Problem, Verdict
from ptxgen.verify.selection import Selection, edge_cases, select_cases

__all__ = ["Problem", "Selection", "Verdict", "edge_cases", "select_cases"]
