"""How to compute a GEMM: a folder to each family of kernels, and `parts` for what they share."""
