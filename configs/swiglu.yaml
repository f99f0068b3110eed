# The first half of a Llama MLP: silu(x @ gate.T) * (x @ up.T), from one merged gate_up_proj weight of [2 * 14336, 4096].
# It is one launch, and the output has 14336 columns.
op: gemm
target: sm_90a
shape:
  - {m: 4096, n: 28672, k: 4096}
  - {m: 16, n: 28672, k: 4096}
dtypes: bf16
layout: nt
epilogue:
  activation: swiglu
