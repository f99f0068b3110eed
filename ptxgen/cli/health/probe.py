"""The simplest kernel, to try a tool or a device on. Every GPU that ptxgen supports can run it."""

from functools import cache
from typing import TYPE_CHECKING

from ptxgen.cli.health.check import Check, cause

if TYPE_CHECKING:
    from ptxgen.plan.device import Device
    from ptxgen.spec.emit import Emitted

_SPEC = {"op": "gemm", "target": "sm_75", "shape": {"m": 20, "n": 24, "k": 28}, "kernel": {"family": "naive"}}


@cache
def kernel() -> "Emitted":
    from ptxgen.spec import load_spec
    from ptxgen.spec.emit import emit

    spec = load_spec(_SPEC)
    return emit(spec.name, spec.choose(), spec.shapes)


def failure_on(device: "Device") -> str | None:
    """Why the kernel did not give the right numbers."""
    try:
        from ptxgen.verify import Problem

        probe = kernel()
        verdict = Problem(probe.candidate.op, probe.shapes[0]).check(device, probe.plan, probe.ptx)
    except Exception as error:  # such as one from a package that is too old
        return cause(error)
    return None if verdict.ok else verdict.problems[0]


def emulator() -> Check:
    try:
        from ptxgen.emulator import Emulator
    except Exception as error:
        failure: str | None = cause(error)
    else:
        failure = failure_on(Emulator())
    if failure is None:
        return Check("emulator", "ok", "a small GEMM was generated, run and found right")
    fix = "pip check names any package of a wrong version; else install ptxgen again"
    return Check("emulator", "broken", failure, "nothing can be verified without a GPU", fix, blocking=True)
