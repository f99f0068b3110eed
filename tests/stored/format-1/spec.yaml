format: 1
name: stored
op: gemm
target: sm_80
shape:
  - {m: 40, n: 24, k: 72, batch: 2, lda: 48, ldb: 80, ldc: 32, broadcast_b: true, out_offset: 8, last_k: 40}
  - {m: 8, n: 8, k: 8, batch: 2, stride_a: 64, stride_b: 72, stride_c: 80, a_offset: 8, b_offset: 16}
dtypes: {a: bf16, b: bf16, out: f32}
layout: tt
epilogue: {bias: f16, activation: relu, alpha: 0.5, beta: 2}
kernel: {family: mma, tile: [32, 32, 32], warps: [2, 4], stages: 2, prefetch: false, splits: 2, band: 4, repack: false}
tune: {stages: [2]}
