# On sm_90a the wgmma family is among the choices: persistent, with TMA and multicast.
op: gemm
target: sm_90a
shape: {m: 4096, n: 4096, k: 4096}
dtypes: bf16
