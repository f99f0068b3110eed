# True f32, which no tensor core multiplies: the choice falls on the regtile family.
op: gemm
shape: {m: 4096, n: 4096, k: 4096}
dtypes: f32
