import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.cuda.standin import worker as standin
from tests.support import need


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the stand-in driver is a Linux library")
    path, source = tmp_path_factory.mktemp("driver") / "libcuda.so.1", Path(standin.__file__).with_name("libcuda.c")
    flags = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-Wl,-soname,libcuda.so.1"]
    subprocess.run([need(shutil.which("cc"), "a C compiler"), *flags, source, "-o", path], check=True)
    return path


@contextmanager
def started(start, library, which):
    """A worker with the `installed` bindings, or with the `old` ones that PyTorch's CUDA 12 builds pin."""
    old = need(os.environ.get("PTXGEN_OLD_BINDINGS"), "PTXGEN_OLD_BINDINGS") if which == "old" else None
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start, (library, old)) as pool:
        assert pool.submit(standin.bindings_file).result().startswith(old or "")
        yield pool


@pytest.fixture(scope="session", params=["installed", "old"])
def worker(request, library):
    with started(standin.start, library, request.param) as pool:
        yield pool
