"""Test data for a GEMM, and its float64 answer."""

import math
from collections.abc import Mapping

import numpy as np

from ptxgen.opdef.random_inputs import uniform
from ptxgen.ops.gemm.op import Gemm, GemmShape
from ptxgen.plan.arrays import Array
from ptxgen.plan.placement import Layout


def random_inputs(op: Gemm, shape: GemmShape, seed: int) -> dict[str, Array]:
    """Values within [-1, 1] for every tensor that is read. With a beta of 0, c is left to its poison."""
    generator = np.random.default_rng(seed)
    sizes = op.sizes(shape)
    read = [tensor for tensor in op.tensors if tensor.name != "c" or op.epilogue.beta]
    inputs = {tensor.name: uniform(generator, Layout(tensor, sizes).shape, tensor.dtype) for tensor in read}
    for scale in op.scales:  # a small one would hide errors in the sum
        inputs[scale.name] = inputs[scale.name] * np.float32(0.2) + np.float32(0.75)
    return inputs


def reference(op: Gemm, shape: GemmShape, inputs: Mapping[str, Array]) -> dict[str, Array]:
    result = np.zeros((shape.batch, shape.m, shape.n))
    if result.size and shape.k:
        a, b = inputs["a"].astype(np.float64), inputs["b"].astype(np.float64)
        result[...] = a @ b
        if shape.last_k is not None:
            result[-1] = a[-1, :, : shape.last_k] @ b[-1, : shape.last_k]
    epilogue = op.epilogue
    if epilogue.scales and result.size:
        result *= inputs["scale_a"][..., :, None]
        result *= inputs["scale_b"][..., None, :]
    if epilogue.alpha is not None:
        result *= np.float32(epilogue.alpha)
    if epilogue.beta and result.size:
        result += np.float32(epilogue.beta) * inputs["c"].astype(np.float64)
    if epilogue.bias is not None:
        result += inputs["bias"].astype(np.float64)
    return {"c": activate(epilogue.activation, result)}


def activate(name: str, x: Array) -> Array:
    if name == "relu":
        return np.asarray(np.maximum(x, 0))
    if name == "gelu":
        return np.asarray(0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))))
    if name == "silu":
        return np.asarray(0.5 * x * (1 + np.tanh(x / 2)))
    return x
