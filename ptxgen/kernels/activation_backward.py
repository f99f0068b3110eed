"""The one kernel of a backward pass that is not a GEMM."""

from ptxgen.builder import Builder, Value
from ptxgen.dtypes import DType, f32, u64
from ptxgen.kernels.epilogue.section import ACTIVATIONS
from ptxgen.plan import Plan, Symbol, Tensor, ceil_div
from ptxgen.ptx.targets import Target

COUNT, COLUMNS = Symbol("count", u64), Symbol("columns", u64)  # of the gradient
_THREADS, _PER_THREAD = 256, 4


def activation_backward(activation: str, dtype: DType, target: Target) -> Plan:
    """`out = gradient * activation'(x)`, element by element. x is f32, as it was in the epilogue.

    For a gated activation a row of x, and so of out, has the gate's `COLUMNS` elements and then the up projection's.
    """
    b, step = Builder(f"{activation}_backward", target, _THREADS), ACTIVATIONS[activation]
    x = b.tensor(Tensor.dense("x", f32, (COUNT * step.halves,)))
    gradient = b.tensor(Tensor.dense("gradient", dtype, (COUNT,)))
    out = b.tensor(Tensor.dense("out", dtype, (COUNT * step.halves,), "output"))

    def in_x(index: Value) -> list[Value]:
        if step.halves == 1:
            return [index]
        gate = index + index // b.size(COLUMNS) * b.size(COLUMNS)
        return [gate, gate + b.size(COLUMNS)]

    first = b.mul_wide(b.block.x, _THREADS * _PER_THREAD) + b.thread.x.to(u64)
    indices = [first + turn * _THREADS for turn in range(_PER_THREAD)]
    places = [(index, in_x(index), index < b.size(COUNT)) for index in indices]
    loaded = [
        ([x.pointer(at).load(f32, inside) for at in ats], gradient.pointer(index).load(dtype, inside))
        for index, ats, inside in places
    ]
    for (_, ats, inside), (values, incoming) in zip(places, loaded, strict=True):
        pointers = [out.pointer(at) for at in ats]
        for pointer, result in zip(pointers, step.gradients(b, values, incoming.to(f32)), strict=True):
            pointer.store(result.to(dtype), when=inside)
    return Plan(b.launch(ceil_div(COUNT, _THREADS * _PER_THREAD)))
