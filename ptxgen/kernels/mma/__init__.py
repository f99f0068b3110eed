"""GEMM on `mma.sync`, for sm_80 and later."""

from ptxgen.kernels.family import Family
from ptxgen.kernels.mma.config import MmaConfig
from ptxgen.kernels.mma.cost import estimate, outline
from ptxgen.kernels.mma.kernel import plan
from ptxgen.kernels.mma.resources import check, check_op
from ptxgen.kernels.mma.space import space

MMA = Family("mma", True, MmaConfig, check, plan, space, outline, estimate, check_op)

__all__ = ["MMA", "MmaConfig"]
