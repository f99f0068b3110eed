# One token through a matrix of Q4_K blocks, in f32.
op: q4k_gemv
shape: {n: 11008, k: 4096}
