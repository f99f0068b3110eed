"""The textbook GEMMs: a thread to each element of the output."""

from ptxgen.ops.gemm.kernels.simple.naive import NAIVE, NaiveConfig
from ptxgen.ops.gemm.kernels.simple.tiled import TILED, TILED_UNROLLED, TiledConfig

__all__ = ["NAIVE", "TILED", "TILED_UNROLLED", "NaiveConfig", "TiledConfig"]
