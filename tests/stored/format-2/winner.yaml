# The best of ptxgen tune at 0.006538 ms: estimates for H100 SXM, not measured.
format: 1
name: stored
op: gemm
target: sm_90a
shape: {m: 40, n: 24, k: 72, batch: 2, lda: 48, ldb: 80, ldc: 32, broadcast_b: true,
  out_offset: 8, last_k: 40}
dtypes: {a: bf16, b: bf16, out: f32}
layout: tt
epilogue: {bias: f16, activation: relu, alpha: 0.5, beta: 2.0}
kernel:
  family: wgmma
  tile: [64, 16, 32]
  consumers: 1
  pingpong: false
  stages: 2
  cluster: [2, 1]
  swap: false
  splits: 1
  cluster_sum: false
  band: 4
