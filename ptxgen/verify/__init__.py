"""Running emitted text and comparing it with a float64 reference."""

from ptxgen.verify.cases import Case, awkward_cases
from ptxgen.verify.problem import Problem, Verdict
from ptxgen.verify.selection import Selection, select_cases

__all__ = ["Case", "Problem", "Selection", "Verdict", "awkward_cases", "select_cases"]
