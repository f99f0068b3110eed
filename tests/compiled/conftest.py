import importlib.util
import subprocess
from functools import cache
from pathlib import Path

import pytest

from ptxgen.emulator import Emulator
from ptxgen.ptx.tools import find_tool
from tests.support import need


@pytest.fixture
def device(device):
    """Other compilers' kernels are not held to the strict rules."""
    return Emulator(strict=False) if device.name == "emulator" else device


@pytest.fixture(scope="session")
def nvcc(tmp_path_factory):
    """Gives the PTX of a .cu file in this folder."""
    compiler, folder = need(find_tool("nvcc"), "nvcc"), tmp_path_factory.mktemp("nvcc")

    @cache
    def compiled(name, *flags):
        command = [compiler, "-ptx", "-arch=sm_90a", *flags, Path(__file__).with_name(name), "-o", folder / "out.ptx"]
        subprocess.run(command, check=True)
        return (folder / "out.ptx").read_text()

    return compiled


@pytest.fixture(scope="session")
def triton_kernels(tmp_path_factory):
    need(importlib.util.find_spec("triton"), "Triton")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        yield importlib.import_module("tests.compiled.triton_kernels")
