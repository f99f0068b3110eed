# Eight tokens through the gate and the up projection of a feed-forward layer, on tensor cores.
op: q4k_gemv
target: sm_90
shape: {m: 8, n: 14336, k: 4096}
dtypes: f16
gate_up: swiglu
