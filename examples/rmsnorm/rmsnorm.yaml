# It needs --plugin examples/rmsnorm/rmsnorm.py.
op: rmsnorm
shape: {rows: 64, columns: 4096}
dtype: f16
eps: 1.0e-6
tune: {warps: [2, 4, 8]}
