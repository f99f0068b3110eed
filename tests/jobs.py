"""Jobs for the tests of workers, in a module that a new process imports quickly."""

import os
import signal
import sys
import threading
from functools import partial

from ptxgen.common.workers import Worker, report
from ptxgen.errors import ConfigError, DeviceError, KernelFault


def check(state):
    if "damage" in state:
        raise KernelFault("the context is lost")


def refuse(state):
    raise ConfigError("no such tile", "kernel.tile")


def divide_by_zero(state):
    return 1 / 0


def die(state):
    os.kill(os.getpid(), signal.SIGKILL)


def hide_a_crash(state):
    state.append("damage")
    raise DeviceError("a library's own error")


def report_and_hang(limit, state):
    report(os.getpid(), limit)
    threading.Event().wait()


def supervise():
    Worker(list).call(partial(report_and_hang, 600), 600, partial(print, file=sys.stderr, flush=True))
