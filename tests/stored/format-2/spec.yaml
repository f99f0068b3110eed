format: 1
name: stored
op: gemm
target: sm_90a
shape:
  - {m: 40, n: 24, k: 72, batch: 2, lda: 48, ldb: 80, ldc: 32, broadcast_b: true, out_offset: 8, last_k: 40}
  - {m: 8, n: 8, k: 8, batch: 2, stride_a: 64, stride_b: 72, stride_c: 80, a_offset: 8, b_offset: 16}
dtypes: {a: bf16, b: bf16, out: f32}
layout: tt
epilogue: {bias: f16, activation: relu, alpha: 0.5, beta: 2}
kernel: {family: wgmma, tile: [64, 16, 32], consumers: 1, pingpong: false, stages: 2, cluster: [2, 1], swap: false, splits: 1, cluster_sum: false, band: 4}
tune: {stages: [2]}
