format: 1
ptx: kernel.ptx
buffers:
  a: {file: a.npy}
  b: {file: b.npy}
  partials:
    dtype: f32
    shape: [2, 2, 8, 8]
  c: {file: c.npy}
  bias: {file: bias.npy}
steps:
- entry: gemm_mma
  grid: [1, 2, 2]
  block: [256, 1, 1]
  shared: 8192
  args:
  - {buffer: a, offset: 16}
  - {buffer: b, offset: 32}
  - {buffer: partials}
  - {u32: 2}
  - {u32: 8}
  - {u32: 8}
  - {u32: 8}
  - {u32: 8}
  - {u32: 32}
  - {u32: 8}
  - {u64: 64}
  - {u32: 8}
  - {u64: 72}
  - {u64: 2}
  - {u64: 2}
  - {u64: 2}
- entry: gemm_reduce_splits
  grid: [2, 2, 1]
  block: [128, 1, 1]
  shared: 0
  args:
  - {buffer: partials}
  - {buffer: c}
  - {buffer: bias}
  - {f32: 0.5}
  - {f32: 2.0}
  - {u32: 2}
  - {u32: 8}
  - {u32: 8}
  - {u64: 2}
  - {u64: 2}
  - {u64: 2}
  - {u64: 80}
  - {u32: 8}
