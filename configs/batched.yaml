# Attention scores for 32 heads: alpha * q @ k.T, kept in f32.
op: gemm
shape: {batch: 32, m: 2048, n: 2048, k: 128}
dtypes: {a: f16, b: f16, out: f32}
layout: nt
epilogue:
  alpha: 0.08838834765  # a run-time parameter of the kernel; this value is the one verified and tuned with
