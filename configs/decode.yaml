# A few tokens against large weights. There are too few tiles to fill a GPU, so blocks share out k.
op: gemm
shape:
  - {m: 16, n: 4096, k: 14336}
  - {m: 32, n: 4096, k: 14336}
dtypes: bf16
layout: nt
