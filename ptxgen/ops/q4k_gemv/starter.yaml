# A product with Q4_K weights: y = x @ w.T. Only `op` is required; take the # from a line to use it.
# `ptxgen schema --help` says how to have an editor complete these keys.
op: q4k_gemv
# name: my_gemv                 # names the output files; this file's stem unless given
# target: sm_90                 # sm_80 unless given; `tune` takes the GPU's

# Sizes are run-time parameters. These are the ones to verify and tune for: one shape, or a list of them.
# For real weights, leave out n and k, and add `weights: {file: model.gguf, tensor: blk.0.ffn_down.weight}`.
shape: {m: 1, n: 1024, k: 2048}  # x is [m, k] and w is [n, k]; k is a multiple of 256
dtypes: f16                     # of x and y: f32 or f16; sums are always f32
# gate_up: swiglu               # two matrices: separate writes both products, swiglu silu(gate) * up

# kernel:                       # a cost model chooses whatever is left out
#   family: mma                 # auto, mma (for f16) or fma
#   warps: [1, 8]               # along n, along k

# tune:                         # values for `ptxgen tune` to try; each family's own unless given
#   warps: [[1, 4], [1, 8], [2, 4]]
