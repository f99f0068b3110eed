# The best of ptxgen tune at 0.007569 ms: estimates for A100 80GB, not measured.
format: 1
name: stored
op: gemm
target: sm_80
shape: {m: 40, n: 24, k: 72, batch: 2, lda: 48, ldb: 80, ldc: 32, broadcast_b: true,
  out_offset: 8, last_k: 40}
dtypes: {a: bf16, b: bf16, out: f32}
layout: tt
epilogue: {bias: f16, activation: relu, alpha: 0.5, beta: 2.0}
kernel:
  family: mma
  tile: [32, 32, 32]
  warps: [2, 4]
  stages: 2
  prefetch: false
  splits: 2
  band: 4
  repack: false
