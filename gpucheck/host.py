"""The host's cost of the Python calls, with the real driver under them."""

import sys
from importlib.util import find_spec

from gpucheck.programs import run_programs
from gpucheck.session import Session
from gpucheck.summary import HOST_COST

_NAME, _COMMAND = "python calls", (sys.executable, "-m", "cpu_benchmarks.host_cost")
_MEASURED = "Measured on "  # with no GPU that PyTorch can use, the benchmark makes do with a driver that does nothing
_PATIENCE = 24  # times a kernel's time limit


def measure(session: Session) -> None:
    if not session.pending([_NAME]):
        return
    if find_spec("torch") is None:
        session.record(_NAME, "skipped", "PyTorch is not installed")
        return
    limit = _PATIENCE * session.options.time_limit
    for ended in run_programs(session, iter([(_NAME, _COMMAND)]), 1, limit):
        lines = [line for line in ended.output.splitlines() if line.startswith((_MEASURED, "|"))]
        if ended.status is None:
            session.record(_NAME, "hung", f"it had not ended after {limit:g} s")
        elif ended.status:
            session.record(_NAME, "failed", ended.output or f"its status was {ended.status}")
        elif not lines or not lines[0].startswith(_MEASURED):
            session.record(_NAME, "skipped", "this PyTorch cannot use the GPU")
        else:
            table = "\n".join(lines[1:])
            session.attach({HOST_COST: f"# The host's cost of a Python call\n\n{lines[0]}\n\n{table}\n"})
            session.record(_NAME, "passed")
