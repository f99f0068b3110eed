# The shortest spec: f16 in and out, row-major, with the kernel left to ptxgen.
op: gemm
shape: {m: 4096, n: 4096, k: 4096}
