"""The grouped GEMM suite, its reference and its peers."""
