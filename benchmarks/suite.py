"""The dense GEMM shapes that speed is judged on, each with its layout."""

from ptxgen.ops import GemmShape

_SQUARE = [(side, side, side) for side in (512, 1024, 2048, 4096, 8192)]
_PREFILL = [(2048, 6144, 4096), (4096, 28672, 4096), (4096, 4096, 14336), (512, 8192, 28672), (4096, 7168, 2048)]
_PREFILL += [(4096, 32768, 512)]
_DECODE = [
    (1, 6144, 4096),
    (16, 28672, 4096),
    (32, 4096, 14336),
    (64, 2112, 7168),
    (128, 8192, 8192),
    (256, 7168, 2048),
]
_RAGGED = [(1000, 1000, 1000), (3000, 5000, 2504), (4097, 4095, 4099), (2048, 50257, 768)]
_BATCHED = [(2048, 2048, 128, 32), (256, 256, 256, 128), (1024, 1024, 4096, 8)]

DENSE = [(GemmShape(*sizes), "nt") for sizes in (*_PREFILL, *_DECODE)]  # as a linear layer stores its weights
DENSE += [(GemmShape(*sizes), "nn") for sizes in (*_SQUARE, *_RAGGED, *_BATCHED)]
