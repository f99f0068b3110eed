format: 1
op: q4k_gemv
target: sm_80
shape: {m: 3, n: 40, k: 512}
dtypes: {a: f16, out: f32}
gate_up: swiglu
kernel: {family: mma, tile: [8, 16, 512], warps: [1, 2]}
