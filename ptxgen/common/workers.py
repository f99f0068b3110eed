"""Processes that can be replaced, for work that may crash or never end.

A crashed kernel ruins its process's CUDA context, and a hung one can be stopped only by ending the process. Jobs
and their results travel by pickle, so a job is a module's function or a `partial` of one.
"""

import gc
import math
import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from queue import LifoQueue
from typing import Any, Generic, Literal, Self, TypeVar

from ptxgen.errors import KernelFault, PtxgenError

State = TypeVar("State")
T = TypeVar("T")
# refused: it raised an error meant for the user. failed: any other exception, which is a bug.
Ending = Literal["refused", "failed", "crashed", "hung"]

_START_LIMIT, _EXIT_LIMIT = 120.0, 10.0  # seconds
_MOST_WORKERS = 32  # more would outrun one GPU, and each holds hundreds of megabytes
# Status 1 is Python's for an exception, and before a worker serves, only importing the main script can raise one.
_IMPORTS_MAIN = '; a worker imports the main script, which must be a file that tunes under if __name__ == "__main__"'
_parent: Connection | None = None  # in a worker's process


class JobError(PtxgenError):
    """`raised` is the class of the job's own exception, if it was one meant for the user."""

    def __init__(self, ending: Ending, message: str, raised: type[PtxgenError] | None = None) -> None:
        super().__init__(message)
        self.ending, self.raised = ending, raised


class StartError(PtxgenError):
    """A worker's `setup` failed, which is no job's fault."""


class OutOfTime(Exception):
    """A worker's deadline passed, which is no job's fault."""


class Worker(Generic[State]):
    """Runs jobs one at a time in a process of its own, which is started when needed and replaced when lost.

    Each process calls `setup` once, and passes the result to every job. After each job it calls `check`, and is
    replaced if that raises, so no job inherits another's damage. `deadline` is in `time.monotonic`'s seconds.
    """

    def __init__(
        self, setup: Callable[[], State], check: Callable[[State], object] | None = None, deadline: float = math.inf
    ) -> None:
        self._setup, self._check, self.deadline = setup, check, deadline
        self._process: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def alive(self) -> bool:
        """Whether the next job will find the state that the last one left."""
        return self._process is not None

    def call(self, job: Callable[[State], T], limit: float, listen: Callable[[Any], object] | None = None) -> T:
        """The job's result, or a JobError. It has hung after `limit` seconds. `listen` gets what it `report`s."""
        try:
            if not self.alive:
                self._start()
            with suppress(BrokenPipeError):  # the wait for the answer tells how the process ended
                self._pipe.send(job)
            result: T = self._answer(limit, listen)
        except JobError:
            raise
        except BaseException:
            self.stop()  # it may be in the middle of the job
            raise
        return result

    def close(self) -> None:
        """For good. Another thread may call it, which ends the job in hand with OutOfTime."""
        self.deadline = -math.inf
        self.stop()

    def stop(self) -> None:
        """End the process. The next job starts another."""
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.join(_EXIT_LIMIT)

    def _start(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        self._pipe, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, self._setup, self._check), daemon=True)
        process.start()
        theirs.close()
        self._process = process
        try:
            self._answer(_START_LIMIT, None)
        except JobError as error:
            raise StartError(f"{error}{_IMPORTS_MAIN * (process.exitcode == 1)}") from None

    def _answer(self, limit: float, listen: Callable[[Any], object] | None) -> Any:
        process = self._process
        while True:
            left = self.deadline - time.monotonic()
            try:
                if not self._pipe.poll(max(0.0, min(limit, left))):
                    self.stop()
                    raise OutOfTime if left < limit else JobError("hung", f"it had not ended after {limit:g} s")
                kind, value, extra = self._pipe.recv()
            except (EOFError, OSError):
                if time.monotonic() > self.deadline:
                    raise OutOfTime from None
                process.join(_EXIT_LIMIT)
                self.stop()
                raise JobError("crashed", f"its process ended with status {process.exitcode}") from None
            if kind == "report":
                limit = extra
                if listen:
                    listen(value)
                continue
            if not extra:
                self.stop()
            if kind == "error":
                raise JobError(*value)
            return value


def report(message: object, limit: float) -> None:
    """From within a job: tell its listener something, and take `limit` seconds from now until the next word."""
    if _parent is None:
        raise RuntimeError("report is for a job in a worker")
    _parent.send(("report", message, limit))


class ProcessPool:
    """Workers with no state, one to a core, at low priority. Jobs start in the order in which they are given."""

    def __init__(self, size: int | None = None, deadline: float = math.inf) -> None:
        self.size = size or min(core_count(), _MOST_WORKERS)
        self._workers = [Worker(_yield_the_core, deadline=deadline) for _ in range(self.size)]
        self._idle: LifoQueue[Worker[None]] = LifoQueue()  # so that a process is started only if the others are busy
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(self.size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.close()
        self._threads.shutdown()

    def submit(self, job: Callable[[], T], limit: float = 120.0) -> Future[T]:
        return self._threads.submit(self._run, job, limit)

    def _run(self, job: Callable[[], T], limit: float) -> T:
        worker = self._idle.get()
        try:
            return worker.call(partial(_without_state, job), limit)
        finally:
            self._idle.put(worker)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _yield_the_core() -> None:
    if hasattr(os, "nice"):
        os.nice(5)


def _without_state(job: Callable[[], T], _: None) -> T:
    return job()


def _serve(parent: Connection, setup: Callable[[], Any], check: Callable[[Any], object] | None) -> None:
    global _parent
    _parent = parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    gc.set_threshold(100_000)  # as in the command line's own process
    os.dup2(2, 1)  # standard output is for the parent's results
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        state = setup()
    except Exception as error:
        parent.send(("error", described(error), False))
        return
    parent.send(("result", None, True))
    while parent.poll(None):
        try:
            result = parent.recv()(state)
            parent.send(("result", result, _damage(check, state) is None))
        except Exception as error:
            # A library may report a crash as an error of its own.
            damage = _damage(check, state)
            told = described(damage if isinstance(damage, KernelFault) else error)
            with suppress(OSError):
                parent.send(("error", told, damage is None and told[0] == "refused"))


def _damage(check: Callable[[Any], object] | None, state: Any) -> Exception | None:
    try:
        if check:
            check(state)
    except Exception as error:
        return error
    return None


def described(error: Exception) -> tuple[Ending, str, type[PtxgenError] | None]:
    if isinstance(error, JobError):
        return error.ending, str(error), error.raised
    if isinstance(error, PtxgenError):
        return "crashed" if isinstance(error, KernelFault) else "refused", str(error), type(error)
    return "failed", "".join(traceback.format_exception(error)), None


def _end_with_parent() -> None:
    """A hung kernel must not outlive a parent that was killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
