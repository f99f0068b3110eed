format: 1
ptx: kernel.ptx
buffers:
  a: {file: a.npy}
  b: {file: b.npy}
  c: {file: c.npy}
  bias: {file: bias.npy}
entry: gemm_wgmma
grid: [4, 1, 1]
block: [160, 1, 1]
shared: 10272
dependent: true
args:
- tensormap:
    buffer: a
    offset: 16
    dtype: bf16
    dims: [8, 8, 2]
    strides: [16, 128]
    box: [64, 32, 1]
    swizzle: 128
- tensormap:
    buffer: a
    offset: 16
    dtype: bf16
    dims: [8, 8, 2]
    strides: [16, 128]
    box: [64, 32, 1]
    swizzle: 128
- tensormap:
    buffer: b
    offset: 32
    dtype: bf16
    dims: [8, 8, 2]
    strides: [16, 144]
    box: [32, 8, 1]
    swizzle: 64
- tensormap:
    buffer: b
    offset: 32
    dtype: bf16
    dims: [8, 8, 2]
    strides: [16, 144]
    box: [32, 8, 1]
    swizzle: 64
- {buffer: c}
- {buffer: bias}
- {u32: 2}
- {u32: 2}
- {u32: 1}
- {u32: 4294967295}
- {u32: 1}
- {u32: 4294967295}
- {u32: 1}
- {u32: 1}
- {u32: 4294967295}
- {u32: 1}
- {u32: 4294967295}
- {u32: 8}
- {u32: 2}
- {u32: 8}
- {u32: 1}
- {u32: 1}
- {f32: 0.5}
- {f32: 2.0}
- {u32: 8}
- {u64: 80}
- {u32: 8}
- {u32: 8}
