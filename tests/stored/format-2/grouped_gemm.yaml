format: 1
op: grouped_gemm
target: sm_80
shape: {m: 37, n: 33, k: 35, experts: 5, routing: sparse, lda: 40, ldb: 40, ldc: 34, stride_b: 1400, a_offset: 8, b_offset: 8, out_offset: 2}
dtypes: {a: bf16, b: bf16, out: f32}
kernel: {family: regtile, tile: [32, 32, 16], warps: [1, 2], stages: 2, splits: 1, band: 2}
