# f32 in memory, multiplied with 11-bit significands: the weight gradient of a linear layer.
op: gemm
shape: {m: 2048, n: 2048, k: 4096}
dtypes: tf32
layout: tn
