# A mixture-of-experts layer: each row goes through the expert that its id names.
op: grouped_gemm
target: sm_90a
shape: {m: 1024, n: 7168, k: 2048, experts: 32}
dtypes: bf16
