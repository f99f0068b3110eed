"""How to compute an op: a folder to each family of kernels."""

from ptxgen.kernels.choice import FAMILIES, candidates, choose, families_of
from ptxgen.kernels.family import Candidate, Family

__all__ = ["FAMILIES", "Candidate", "Family", "candidates", "choose", "families_of"]
