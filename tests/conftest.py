import gc
import os

# Test workers already take a core each.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Tests neither read nor fill the user's own folders.
os.environ["PTXGEN_CACHE_DIR"] = "none"
os.environ.pop("PTXGEN_RESULTS", None)

import pytest
from hypothesis import settings

from ptxgen.cuda import CudaDevice
from ptxgen.emulator import Emulator
from ptxgen.errors import DeviceError
from ptxgen.ptx.tools import find_tool
from tests import sweeps
from tests.support import need

gc.set_threshold(100_000)  # as the command line does
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def gpu():
    try:
        device = CudaDevice()
    except DeviceError as error:
        pytest.skip(f"no GPU: {error}")
    with device:
        yield device


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """A kernel test runs on the emulator always, and on a GPU where there is one."""
    return Emulator() if request.param == "emulator" else request.getfixturevalue("gpu")


@pytest.fixture
def ptxas():
    need(find_tool("ptxas"), "ptxas")


@pytest.fixture
def nvdisasm(ptxas):
    need(find_tool("nvdisasm"), "nvdisasm")


def pytest_collection_modifyitems(config, items):
    _deselect(config, items, sweeps.left_out(items))
    _leave_out_gpu_tests(config, items)


def _deselect(config, items, unwanted):
    config.hook.pytest_deselected(items=unwanted)
    gone = set(unwanted)
    items[:] = [item for item in items if item not in gone]


def _leave_out_gpu_tests(config, items):
    """With no GPU its tests are left out, so that a thousand skips do not hide the few that matter."""
    try:
        CudaDevice().close()
    except DeviceError:
        if "gpu" not in config.option.markexpr:
            _deselect(config, items, [item for item in items if item.get_closest_marker("gpu")])
