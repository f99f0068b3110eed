"""Every op's suites. The package named for an op has them in `suites.py`, with its `WORKLOAD` and its `PEERS`."""

from importlib import import_module

from ptxgen.bench.machine import Machine
from ptxgen.bench.suite import Suite
from ptxgen.documents import DocumentError
from ptxgen.spec import Spec
from ptxgen.spec.ops import OPS

_OPS = {op: import_module(f"ptxgen.bench.{op}.suites") for op in OPS}
SUITES: dict[str, Suite] = {name: suite for module in _OPS.values() for name, suite in module.SUITES.items()}


def suite_of_spec(spec: Spec, machine: Machine) -> Suite:
    """A spec's shapes, with its `kernel` and `tune` sections as `tune` reads them. Raises the spec's mistakes."""
    target, op = spec.target or machine.target, _OPS[spec.op.name]
    if not target.runs_on(machine.capability):
        raise DocumentError([spec.document.mistake(("target",), f"{machine.model.name} cannot run {target.name} code")])
    for shape in spec.shapes:
        spec.search_space(shape, target)
        if not shape.outputs:
            raise DocumentError([spec.document.mistake(("shape",), f"{shape} cannot be timed: its output is empty")])
    workloads = [
        op.WORKLOAD(spec.op.suited_to([shape]), shape, spec.kernel, spec.tune, spec.target) for shape in spec.shapes
    ]
    return Suite(f"spec-{spec.name}", workloads, op.PEERS, tuned_as=spec.name)
