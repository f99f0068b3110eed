# A transformer's up-projection: gelu(x @ w.T + bias), with the weights stored as a linear layer stores them.
op: gemm
shape: {m: 4096, n: 14336, k: 4096}
dtypes: bf16
layout: nt
epilogue:
  bias: f32
  activation: gelu
kernel:
  family: mma
  tile: [128, 256, 64]
  warps: [2, 4]
  stages: 3
  prefetch: true
  splits: 1
tune:  # these lists take the place of the same keys above while tuning
  tile: [[128, 128, 64], [128, 256, 64], [256, 128, 32]]
  warps: [[2, 2], [2, 4], [4, 2]]
  stages: [2, 3, 4]
