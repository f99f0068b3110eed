"""The tests marked `gpu`, in several processes that share the GPU: most of a test's time is the host's."""

import io
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from functools import partial, partialmethod
from typing import Any

from gpucheck.features import labels_of
from gpucheck.hangs import Hangs, evidence, known_hangs
from gpucheck.options import Options
from gpucheck.session import Session
from ptxgen.common.workers import JobError, Worker, report
from ptxgen.cuda import CudaDevice
from ptxgen.errors import InputError, KernelFault
from ptxgen.opdef import Candidate
from ptxgen.plan import Plan

_MOST_PROCESSES = 14
_PATIENCE, _COLLECTING = 10, 120.0  # times a kernel's time limit, for each kernel of a test; seconds


def run_tests(session: Session) -> None:
    count = min(session.processes.size, _MOST_PROCESSES)
    # A test that is still running then is left for later, unblamed: its own limit is too long to wait for.
    deadline = min(session.worker.deadline, session.until + session.options.time_limit)
    workers = [Worker(CudaDevice, deadline=deadline) for _ in range(count)]
    with ThreadPoolExecutor(count) as threads:
        try:
            list(threads.map(partial(_run_shard, session, count), range(count), workers))
        finally:
            for worker in workers:
                worker.close()


def _run_shard(session: Session, count: int, index: int, worker: Worker[CudaDevice]) -> None:
    running, kernels = list[str](), list[frozenset[str]]()

    def listen(message: tuple[str, Any]) -> None:
        kind, value = message
        if kind == "collected":
            session.pending(value)
        elif kind == "begun":
            running[:], kernels[:] = [value], []
        elif kind == "kernel":
            kernels.append(value)
        else:
            running.clear()
            session.record(*value, **evidence((labels, value[1]) for labels in kernels if value[1] == "passed"))

    unfinished = True
    while unfinished and session.has_time:
        done = {task["task"]: task["status"] for task in session.archive.of_step("tests")}
        until = session.until - time.monotonic() + time.time()
        try:
            unfinished = worker.call(
                _Shard(session.options, index, count, done, until, known_hangs(session)).run, _COLLECTING, listen
            )
        except JobError as error:
            if not running:
                raise
            last = evidence((labels, error.ending) for labels in kernels[-1:])
            session.record(running.pop(), session.status_of(error), str(error), **last)
        worker.stop()  # pytest runs once in a process


@dataclass(eq=False)
class _Shard:
    """A pytest plugin that runs every `count`th test, and reports on each."""

    options: Options
    index: int
    count: int
    done: dict[str, str]  # each finished test's status
    until: float  # by the wall clock, which processes share
    hangs: Hangs
    reports: list[Any] = field(default_factory=list)
    crashed: bool = False

    def run(self, gpu: CudaDevice) -> bool:
        """Returns whether a crash cut it short."""
        import pytest

        self._gpu = gpu
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # whatever else the machine has installed
        arguments = [*map(str, self.options.tests), "-m", "gpu", "-p", "no:cacheprovider", "--tb=short", "--color=no"]
        with redirect_stdout(log := io.StringIO()), redirect_stderr(log):
            status = pytest.main(arguments, [self])
        if status in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
            raise InputError(f"pytest could not run:\n{log.getvalue()}")
        return self.crashed

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed and self.index == 0:
            _tell("ended", (report.nodeid, "failed", report.longreprtext), _COLLECTING)

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.reports.append(report)

    def pytest_runtestloop(self, session: Any) -> bool:
        limit = _PATIENCE * self.options.time_limit
        _tell("collected", [item.nodeid for item in session.items], limit)
        items = self._own(session.items)
        Candidate.plan = partialmethod(_watched_plan, self, Candidate.plan)  # type: ignore[assignment,method-assign]
        for item, following in zip(items, [*items[1:], None], strict=False):
            if self.crashed or time.time() > self.until:
                break
            _tell("begun", item.nodeid, limit)
            self.reports.clear()
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            _tell("ended", (item.nodeid, *self._outcome()), limit)
        return True

    def _own(self, items: list[Any]) -> list[Any]:
        """Every test function has a turn before any has a second. One that has crashed or hung twice goes last."""
        turns: Counter[str] = Counter()

        def turn(item: Any) -> int:
            turns[_function(item.nodeid)] += 1
            return turns[_function(item.nodeid)]

        wanted = [item for item in items if re.search(self.options.match, f"tests/{item.nodeid}")]
        own = [item for item in sorted(wanted, key=turn)[self.index :: self.count] if item.nodeid not in self.done]
        lost = Counter(_function(name) for name, status in self.done.items() if status in ("crashed", "hung"))
        return sorted(own, key=lambda item: lost[_function(item.nodeid)] >= 2)

    def _outcome(self) -> tuple[str, str | None]:
        failures = "\n".join(each.longreprtext for each in self.reports if each.failed)
        try:
            self._gpu.synchronize()
        except KernelFault as fault:
            self.crashed = True
            return "crashed", f"{failures}\n{fault}".strip()
        skips = [each.longreprtext for each in self.reports if each.skipped]
        return ("failed", failures) if failures else ("skipped", skips[0]) if skips else ("passed", None)


def _watched_plan(candidate: Candidate, shard: _Shard, plan: Callable[[Candidate], Plan]) -> Plan:
    """A test plans a kernel before it runs it. That says which kernel a hang was, and is the time to avoid another."""
    import pytest

    if reason := shard.hangs.reason(candidate):
        pytest.skip(reason)
    if threading.current_thread() is threading.main_thread():  # two that wrote at once would garble the pipe
        _tell("kernel", labels_of(candidate), _PATIENCE * shard.options.time_limit)
    return plan(candidate)


def _tell(kind: str, value: object, limit: float) -> None:
    report((kind, value), limit)


def _function(nodeid: str) -> str:
    return nodeid.partition("[")[0]
