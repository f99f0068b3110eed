"""A CUDA 12 driver, through the oldest bindings and the newest. It is given no cubin of ptxas 13."""

import sys

import numpy as np
import pytest

import ptxgen
from ptxgen.bench import libraries
from ptxgen.cuda import CudaDevice, time_plan
from ptxgen.cuda.driver import Driver
from ptxgen.errors import Unavailable
from ptxgen.ops.gemm.op import GemmShape
from ptxgen.verify import Problem
from tests.api.support import assert_close, product, values
from tests.cuda.conftest import started
from tests.cuda.standin.arrays import Program
from tests.cuda.standin.driver import launch_ms
from tests.cuda.standin.worker import on_one_version, start_cuda_12, with_stand_in
from tests.cuda.test_doctor import doctor
from tests.kernels.configs import wgmma
from tests.support import assert_right

pytestmark = pytest.mark.usefixtures("ptxas")

SHAPE = GemmShape(24, 16, 16)


@pytest.fixture(scope="module", params=["installed", "old"])
def worker(request, library):
    with started(start_cuda_12, library, request.param) as pool:
        yield pool


@with_stand_in
def test_a_hopper_kernel_is_right_and_is_timed_in_a_graph(driver):
    candidate = wgmma()
    with CudaDevice() as device, Problem(candidate.op, SHAPE).operands(device) as operands:
        assert_right(device, candidate, SHAPE)
        timing = time_plan(device, operands, candidate.plan(), candidate.plan().ptx())
    assert timing.median_ms == pytest.approx(launch_ms(driver.launched[-1]), rel=1e-4)
    assert driver.loaded == ["ptx"]


@with_stand_in
def test_a_python_call_can_be_captured_in_a_graph(driver):
    program, x, w = Program(), values(24, 16), values(16, 16)
    a, b, out = (program.put(each) for each in (x, w, np.zeros((24, 16), "f2")))
    program.call("cuStreamBeginCapture", program.stream, Driver().api.CUstreamCaptureMode(0))
    ptxgen.matmul(a, b, out=out, kernel={"family": "wgmma"})
    graph = program.call("cuGraphInstantiate", program.call("cuStreamEndCapture", program.stream), 0)
    program.call("cuGraphLaunch", graph, program.stream)
    program.wait()
    assert_close(out.get(), product(x, w))
    assert driver.loaded == ["ptx"]


@with_stand_in
def test_doctor_finds_nothing_broken(driver):
    status, checks = doctor()
    assert (status, [name for name, check in checks.items() if check["status"] == "broken"]) == (0, [])
    assert (checks["driver"]["detail"], checks["cuda:0"]["status"]) == ("CUDA 12.2", "ok")


@on_one_version
@with_stand_in
def test_cublas_12_is_taken_though_13_is_installed_too(driver, monkeypatch, tmp_path):
    for file in ("nvidia/cu13/lib/libcublas.so.13", "nvidia/cublas/lib/libcublas.so.12"):
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).touch()
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    assert libraries._find("cublas") == str(tmp_path / file)
    with pytest.raises(Unavailable, match="pip install nvidia-cublas-cu12 "):
        libraries._open("cublas")
