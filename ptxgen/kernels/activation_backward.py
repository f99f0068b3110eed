"""The one kernel of a backward pass that is not a GEMM."""

from ptxgen.builder import Builder
from ptxgen.dtypes import DType, f32, u64
from ptxgen.kernels.activations import FORMULAS
from ptxgen.plan import Plan, Symbol, Tensor, ceil_div
from ptxgen.ptx.targets import Target

COUNT = Symbol("count", u64)
_THREADS, _PER_THREAD = 256, 4


def activation_backward(activation: str, dtype: DType, target: Target) -> Plan:
    """`out = gradient * activation'(x)`, element by element. x is f32, as it was in the epilogue."""
    b = Builder(f"{activation}_backward", target, _THREADS)
    x, gradient = b.tensor(Tensor.dense("x", f32, (COUNT,))), b.tensor(Tensor.dense("gradient", dtype, (COUNT,)))
    out = b.tensor(Tensor.dense("out", dtype, (COUNT,), "output"))
    first = b.mul_wide(b.block.x, _THREADS * _PER_THREAD) + b.thread.x.to(u64)
    indices = [first + step * _THREADS for step in range(_PER_THREAD)]
    places = [(index, index < b.size(COUNT)) for index in indices]
    loaded = [(x.pointer(at).load(f32, inside), gradient.pointer(at).load(dtype, inside)) for at, inside in places]
    for (at, inside), (value, incoming) in zip(places, loaded, strict=True):
        out.pointer(at).store(FORMULAS[activation].backward(b, value, incoming.to(f32)).to(dtype), when=inside)
    return Plan(b.launch(ceil_div(COUNT, _THREADS * _PER_THREAD)))
