# Tensor cores on a T4 or an RTX 20, which have too little of mma.sync for the mma family.
op: gemm
target: sm_75
shape: {batch: 8, m: 1024, n: 1024, k: 1024}
kernel: {family: wmma}
