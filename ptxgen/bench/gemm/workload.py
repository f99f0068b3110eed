"""One GEMM to benchmark, and how its output is judged without leaving the GPU."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from ptxgen.bench.gemm.reference import EXPECTED, WORST, comparison_plan, reference_plan
from ptxgen.bench.stage import Stage
from ptxgen.cuda import CudaDevice
from ptxgen.errors import DeviceError
from ptxgen.ops import Gemm, GemmShape
from ptxgen.ops.gemm import BATCH, M, N
from ptxgen.plan import Dim, evaluate
from ptxgen.plan.arrays import Array
from ptxgen.plan.placement import Placement
from ptxgen.ptx.targets import Target, target_for
from ptxgen.verify import Verdict
from ptxgen.verify.problem import scaled_error

_PATTERN_SHAPE = GemmShape(1009, 1013, 1019)  # primes, so that no two rows or tiles of an operand are alike
_SAMPLED = {BATCH: 2, M: 8, N: 24}
_REFERENCE_TOLERANCE = 4e-6  # it is stored, and its activation computed, in f32


@dataclass(frozen=True)
class GemmWorkload:
    op: Gemm
    shape: GemmShape
    axes: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # limits on our kernel's settings
    target: Target | None = None  # None for the GPU's own

    def __str__(self) -> str:
        return f"{self.shape} {self.op.layout}"

    @property
    def flops(self) -> int:
        return self.shape.flops

    @property
    def bytes_moved(self) -> int:
        return self.op.bytes_moved(self.shape)

    def to_dict(self) -> dict[str, Any]:
        """As a spec writes it."""
        problem = {"op": self.op.name, "shape": self.shape.to_dict(), **self.op.spec_keys()}
        return problem | ({"target": self.target.name} if self.target else {})

    def stage(self, gpu: CudaDevice, seed: int, cleanup: ExitStack) -> tuple[Stage, Callable[[], Verdict]]:
        op, shape, target = self.op, self.shape, target_for(gpu.capability)
        stage = Stage(gpu, op.tensors, op.sizes(shape), _patterns(op, seed), cleanup, shape.offsets)
        expected, worst = stage.place(EXPECTED), stage.place(WORST)
        stage.run(*reference_plan(op, target), expected=expected)
        self._check_reference(stage, expected, seed)

        def judge() -> Verdict:
            gpu.poison(worst.base)
            findings = stage.run(*comparison_plan(op, target), expected=expected, worst=worst)
            found = worst.read()[0]
            errors = found[:, 0].view(np.float32)
            at = int(errors.argmax())
            error, (row, column), (actual, wanted) = float(errors[at]), found[at, 1:3], found[at, 3:].view(np.float32)
            where = f"c{[*divmod(int(row), shape.m), int(column)]} is {actual:.7g} and should be {wanted:.7g}"
            return Verdict(error if math.isfinite(error) else None, op.tolerance(shape), findings, where)

        return stage, judge

    def _check_reference(self, stage: Stage, expected: Placement, seed: int) -> None:
        """The GPU's reference must agree with NumPy's on a sample, the first and last of each axis among it."""
        generator, picked = np.random.default_rng(seed), dict[Dim, Array]()
        for dim, count in _SAMPLED.items():
            size = evaluate(dim, stage.sizes)
            picked[dim] = np.unique([0, size - 1, *generator.integers(0, size, count - 2)])
        inputs = {}
        for name in stage.patterns:
            dims = stage.placements[name].layout.tensor.shape
            inputs[name] = stage.elements(name, [picked.get(d, np.arange(evaluate(d, stage.sizes))) for d in dims])
        batches, rows, columns = picked.values()
        sample = replace(self.shape, m=len(rows), n=len(columns), batch=len(batches))
        batch_step, row_step, _ = expected.layout.strides
        starts = [expected.address + int(batch) * batch_step + int(row) * row_step for batch in batches for row in rows]
        theirs = np.array([stage.gpu.download(start, row_step).view(np.float32)[columns] for start in starts])
        error, _ = scaled_error(theirs, self.op.expected(sample, inputs)["c"])
        if not error <= _REFERENCE_TOLERANCE:
            raise DeviceError(f"the reference that the GPU computed is {error:.2g} away from NumPy's")


@lru_cache(maxsize=8)
def _patterns(op: Gemm, seed: int) -> dict[str, Array]:
    return {name: values.reshape(-1) for name, values in op.inputs(_PATTERN_SHAPE, seed).items()}
