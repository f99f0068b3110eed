# Odd sizes, so no row starts on a 16-byte boundary. The result is added to what c holds.
op: gemm
shape: {m: 4097, n: 4095, k: 4099}
dtypes: bf16
epilogue:
  beta: 1
