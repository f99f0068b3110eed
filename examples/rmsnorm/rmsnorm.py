"""RMSNorm as an op of your own. docs/custom-ops.md goes through it.

ptxgen verify examples/rmsnorm/rmsnorm.yaml --plugin examples/rmsnorm/rmsnorm.py
"""

from dataclasses import dataclass

import numpy as np

from ptxgen.builder import Builder, block, rsqrt
from ptxgen.dtypes import DType, bf16, f16, f32
from ptxgen.opdef import Family, Op, OpDef, Shape, option, register
from ptxgen.plan import Plan, Symbol, Tensor
from ptxgen.ptx.targets import Target

# Parameters of the kernel. Each takes its value from the field of that name.
ROWS, COLUMNS, EPS = Symbol("rows"), Symbol("columns"), Symbol("eps", f32)


@dataclass(frozen=True)
class RmsNormShape(Shape):
    rows: int = 4096
    columns: int = 4096

    @property
    def flops(self) -> int:
        return 4 * self.rows * self.columns


@dataclass(frozen=True)
class RmsNorm(Op):
    """y = x / sqrt(mean(x * x) + eps) * weight, for each row of x"""

    name = "rmsnorm"
    dtype: DType = option(f16, "The type of x, weight and y.", choices=(f32, f16, bf16))
    eps: float = option(1e-6, "Added to the mean of the squares.")

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (
            Tensor.dense("x", self.dtype, [ROWS, COLUMNS]),
            Tensor.dense("weight", self.dtype, [COLUMNS]),
            Tensor.dense("y", self.dtype, [ROWS, COLUMNS], role="output"),
        )


def reference(op: RmsNorm, shape: RmsNormShape, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    x, weight = inputs["x"].astype(np.float64), inputs["weight"].astype(np.float64)
    mean = (x * x).sum(axis=1, keepdims=True) / max(shape.columns, 1)
    return {"y": x / np.sqrt(mean + op.eps) * weight}


@dataclass(frozen=True)
class Config:
    warps: int = option(4, "The warps that share a row.", most=32, choices=(1, 2, 4, 8, 16))


def plan(op: RmsNorm, config: Config, target: Target) -> Plan:
    """A block to each row. It reads the row twice: for the sum of its squares, and to scale it."""
    b = Builder("rmsnorm", target, threads=32 * config.warps)
    x, weight, y = (b.tensor(tensor) for tensor in op.tensors)
    row, columns = b.block.x, b.size(COLUMNS)

    squares = b.var(f32, 0.0)
    with b.range(b.thread.x, columns, step=b.threads) as column:
        value = x[row, column].to(f32)
        squares.set(b.fma(value, value, squares))
    scale = rsqrt(block.reduce(b, squares, "sum") / columns.to(f32) + b.size(EPS))

    with b.range(b.thread.x, columns, step=b.threads) as column:
        y[row, column] = (x[row, column].to(f32) * scale * weight[column].to(f32)).to(op.dtype)
    return Plan(b.launch(grid=ROWS))


register(OpDef(RmsNorm, RmsNormShape, [Family("block_per_row", Config, plan)], reference))
