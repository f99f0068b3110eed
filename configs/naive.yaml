# The baseline: a thread to each element. It takes three pointers and batch, m, n and k, of any size.
op: gemm
shape: {batch: 128, m: 16, n: 16, k: 16}
dtypes: f32
kernel: {family: naive}
