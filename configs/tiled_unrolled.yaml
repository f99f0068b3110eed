# The tiled kernel with a step's FMAs written out, and a fused epilogue.
op: gemm
shape: {batch: 4, m: 128, n: 64, k: 32}
dtypes: f32
epilogue: {bias: f32, activation: relu}
kernel: {family: tiled_unrolled}
