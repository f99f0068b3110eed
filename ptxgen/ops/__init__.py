"""What to compute, with no tile sizes. References need NumPy, so they are imported only where they are used."""

from ptxgen.ops.gemm import Alignment, Epilogue, Gemm, GemmShape
from ptxgen.ops.op import Op, Shape

__all__ = ["Alignment", "Epilogue", "Gemm", "GemmShape", "Op", "Shape"]
