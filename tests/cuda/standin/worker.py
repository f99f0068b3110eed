"""Runs a test in a process of its own, where the real `cuda.bindings` talk to the stand-in.

The bindings bind to one driver library for the life of a process, and each version of them needs its own.
"""

import ctypes
import gc
import importlib
import inspect
import sys
import traceback

import pytest

from tests.cuda.standin import abi, images
from tests.cuda.standin.driver import StandIn

_state = {}
# For a test of our own logic, whose every driver call another test makes through both versions of the bindings.
on_one_version = pytest.mark.parametrize("worker", ["installed"], indirect=True)


def start(library, bindings):
    if bindings:
        # `cuda` is a namespace package, so the first folder that holds `cuda/bindings` wins.
        sys.path.insert(0, bindings)
    _state["library"] = abi.export(library, StandIn, lambda: _state["driver"])
    images.record_sources()


def start_cuda_12(library, bindings):
    """As `start`, with the driver of CUDA 12.2. The bindings look up every function once, so it lasts."""
    start(library, bindings)
    ctypes.c_int.in_dll(_state["library"], "standin_version").value = 12020
    _state["settings"] = {"version": 12020, "newest_ptx": (8, 2)}


def bindings_file():
    return importlib.import_module("cuda.bindings").__file__


def _run(module, name, arguments):
    test = getattr(importlib.import_module(module), name).body
    driver = _state["driver"] = StandIn()
    vars(driver).update(_state.get("settings", {}))
    try:
        with pytest.MonkeyPatch.context() as monkeypatch:
            extras = {"monkeypatch": monkeypatch} if "monkeypatch" in inspect.signature(test).parameters else {}
            test(driver=driver, **arguments, **extras)
    except BaseException:
        return "\n".join([*driver.crashes, traceback.format_exc()])
    finally:
        # What a test leaves behind frees its memory when collected, which must not be on the next test's driver.
        gc.collect()
        gc.freeze()
    return "\n".join(driver.crashes)


def with_stand_in(test):
    """For a test whose `driver` argument is a fresh stand-in. Its other arguments must pickle."""

    def wrapper(worker, **arguments):
        if failure := worker.submit(_run, test.__module__, test.__name__, arguments).result(timeout=600):
            pytest.fail(failure, pytrace=False)

    names = ["worker", *(name for name in inspect.signature(test).parameters if name not in ("driver", "monkeypatch"))]
    wrapper.__signature__ = inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    )
    wrapper.body = test
    return wrapper
