"""GEMM on Hopper's `wgmma` and TMA, for sm_90a."""

from ptxgen.kernels.family import Family
from ptxgen.kernels.wgmma.config import WgmmaConfig
from ptxgen.kernels.wgmma.cost import estimate, outline
from ptxgen.kernels.wgmma.kernel import code_paths, plan
from ptxgen.kernels.wgmma.rules import check, check_op, ends_on_whole_atoms
from ptxgen.kernels.wgmma.space import space

WGMMA = Family(
    "wgmma",
    True,
    WgmmaConfig,
    check,
    plan,
    space,
    outline,
    estimate,
    check_op,
    may_be_default=ends_on_whole_atoms,
    code_paths=code_paths,
)

__all__ = ["WGMMA", "WgmmaConfig"]
