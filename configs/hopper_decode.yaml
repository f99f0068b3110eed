# A few tokens against a large weight matrix: swapped operands, and k split inside a cluster.
op: gemm
target: sm_90a
shape: {m: 8, n: 4096, k: 14336}
dtypes: bf16
layout: nt
