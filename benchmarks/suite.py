"""The dense GEMM shapes that speed is judged on, each with its layout."""

from ptxgen.bench.gemm.shapes import DENSE

__all__ = ["DENSE"]
