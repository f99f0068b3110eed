"""The textbook GEMMs, and what `wmma` and `regtile` share with them and with each other."""

from ptxgen.kernels.simple.naive import NAIVE, NaiveConfig
from ptxgen.kernels.simple.tiled import TILED, TILED_UNROLLED, TiledConfig

__all__ = ["NAIVE", "TILED", "TILED_UNROLLED", "NaiveConfig", "TiledConfig"]
