"""Test data for a GEMM, and its float64 answer."""

from collections.abc import Mapping

import numpy as np

from ptxgen.kernels.epilogue.section import Epilogue
from ptxgen.opdef.random_inputs import uniform
from ptxgen.ops.gemm.op import Gemm, GemmShape
from ptxgen.plan.arrays import Array
from ptxgen.plan.expr import Sizes
from ptxgen.plan.placement import Layout


def random_inputs(op: Gemm, shape: GemmShape, seed: int) -> dict[str, Array]:
    """Values within [-1, 1] for every tensor that is read. With a beta of 0, c is left to its poison."""
    return random_tensors(op, op.sizes(shape), shape.aliases, seed)


def random_tensors(op: Gemm, sizes: Sizes, aliases: Mapping[str, str], seed: int) -> dict[str, Array]:
    generator = np.random.default_rng(seed)
    read = [tensor for tensor in op.tensors if tensor.name != "c" or op.epilogue.beta]
    inputs = {tensor.name: uniform(generator, Layout(tensor, sizes).shape, tensor.dtype) for tensor in read}
    inputs |= {tensor.name: step.test_input(inputs[tensor.name]) for tensor, step in op.step_tensors.items()}
    return inputs | {out: inputs[name] for name, out in aliases.items()}


def reference(op: Gemm, shape: GemmShape, inputs: Mapping[str, Array]) -> dict[str, Array]:
    result = np.zeros((shape.batch, shape.m, shape.n))
    if result.size and shape.k:
        a, b = inputs["a"].astype(np.float64), inputs["b"].astype(np.float64)
        result[...] = a @ b
        if shape.last_k is not None:
            result[-1] = a[-1, :, : shape.last_k] @ b[-1, : shape.last_k]
    return {"c": finished(op.epilogue, result, inputs)}


def finished(epilogue: Epilogue, product: Array, inputs: Mapping[str, Array]) -> Array:
    if not product.size:
        return product[..., : product.shape[-1] // epilogue.halves]
    for step in epilogue.steps:
        product = step.reference(product, inputs)
    return product
