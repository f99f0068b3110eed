import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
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


@pytest.fixture(scope="session", params=["installed", "13.0"])
def worker(request, library):
    old = request.param == "13.0"
    bindings = need(os.environ.get("PTXGEN_OLD_BINDINGS"), "cuda-bindings 13.0 (PTXGEN_OLD_BINDINGS)") if old else None
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), standin.start, (library, bindings)) as pool:
        assert pool.submit(standin.bindings_version).result().startswith("13.0." if old else "")
        yield pool
