# Square tiles in shared memory. Here the tile is one number.
op: gemm
shape: {batch: 4, m: 64, n: 64, k: 64}
dtypes: f32
kernel: {family: tiled, tile: 16}
tune:
  tile: [8, 16, 32]
