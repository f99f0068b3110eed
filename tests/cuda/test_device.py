"""The host code, through the real bindings, on the stand-in driver."""

from dataclasses import replace

import numpy as np
import pytest

from ptxgen.builder import Builder
from ptxgen.cuda import CudaDevice, time_plan
from ptxgen.cuda.arguments import argument_bytes
from ptxgen.cuda.borrowed_context import BorrowedContext, Memory
from ptxgen.cuda.timing import Rotation, captured
from ptxgen.dtypes import bf16, f32, u32
from ptxgen.errors import DeviceError, KernelFault, LaunchError, LoadError, OutOfMemory
from ptxgen.kernels.epilogue.section import Epilogue
from ptxgen.ops.gemm.op import Gemm, GemmShape
from ptxgen.plan import Plan, Tensor
from ptxgen.plan.operands import run_plan
from ptxgen.plan.tensor_map import TensorMap
from ptxgen.ptx import tools
from ptxgen.ptx.targets import get_target
from ptxgen.verify import Problem
from tests.cuda.standin.driver import Gpu, launch_ms
from tests.cuda.standin.worker import with_stand_in
from tests.support import assert_right, assert_right_on_edge_cases, kernel_for

pytestmark = pytest.mark.usefixtures("ptxas")

SHAPE = GemmShape(40, 72, 104)
SMALL = {"tile": (32, 32, 32), "warps": (1, 2), "stages": 2, "splits": 1}
LARGE = {"tile": (128, 256, 64), "warps": (2, 4), "stages": 3, "splits": 1}


def small_kernel(target="sm_80", **choices):
    return kernel_for(Gemm(), [SHAPE], target, **SMALL | choices)


def stray_store(index):
    b = Builder("stray", "sm_80", threads=1)
    b.tensor(Tensor.dense("out", u32, [4], "output"))[index] = 7
    return Plan(b.launch(1))


@with_stand_in
def test_every_kind_of_argument_and_launch_arrives_and_all_is_released(driver):
    epilogue = Epilogue(f32, "gelu", alpha=0.5, beta=2.0)
    op = Gemm(bf16, bf16, f32, "tn", epilogue).suited_to([GemmShape(33, 35, 37, 2, last_k=5)])
    with CudaDevice() as device:
        assert (device.name, device.capability, device.sms) == ("Stand-in H100", (9, 0), 4)
        assert_right_on_edge_cases(device, kernel_for(op, [], **SMALL | {"splits": 2, "repack": True}))
    assert len({call.entry for call in driver.launched}) == 4
    assert (driver.findings, driver.objects, driver.allocations, driver.retained) == ([], {}, {}, 0)


@pytest.mark.parametrize(
    ("gpu", "target"),
    [
        *[("sm_90a", "sm_80"), ("sm_90a", "sm_90a"), ("sm_89", "sm_80"), ("sm_120", "sm_86")],
        *[("sm_103", "sm_100f"), ("sm_110", "sm_110a"), ("sm_121", "sm_120f")],
    ],
)
@with_stand_in
def test_ptx_is_assembled_for_the_gpu_and_not_for_its_own_target(driver, gpu, target):
    driver.gpus = [Gpu(target=get_target(gpu))]
    with CudaDevice() as device:
        assert_right(device, small_kernel(target), SHAPE)
    assert driver.loaded == ["cubin"]


@with_stand_in
def test_only_a_small_tensors_map_on_blackwell_has_bit_85_cleared(driver):
    def stride(rows, capability):  # which is what the stand-in keeps there
        tensor_map = TensorMap(u32, 4096, (4, rows), (2**21 + 16,), (4, 1))
        return int(argument_bytes(tensor_map, capability).view("u8")[1]) - 16

    with CudaDevice():
        assert [stride(1, (10, 0)), stride(2, (10, 0)), stride(1, (9, 0))] == [0, 2**21, 2**21]


@with_stand_in
def test_a_spoilt_capture_reports_its_cause_and_is_ended(driver):
    with CudaDevice() as device:
        capture = captured(device, lambda _: device.driver.call("cuMemAlloc", 8), Rotation([{}], True))
        with pytest.raises(DeviceError, match="cuMemAlloc failed: CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"), capture:
            pass
        device.synchronize()


@with_stand_in
def test_the_stand_in_rejects_another_architectures_cubin(driver):
    with CudaDevice() as device, pytest.raises(DeviceError, match="NO_BINARY_FOR_GPU"):
        device.driver.call("cuModuleLoadDataEx", tools.assemble(small_kernel().plan().ptx(), "sm_80").cubin, 0, [], [])


@with_stand_in
def test_without_ptxas_the_driver_compiles(driver, monkeypatch):
    monkeypatch.setenv("PTXGEN_PTXAS", "none")
    with CudaDevice() as device:
        assert_right(device, small_kernel(), SHAPE)
    assert driver.loaded == ["ptx"]


@with_stand_in
def test_a_driver_that_refuses_the_cubin_gets_the_ptx(driver):
    driver.takes_cubins = False
    with CudaDevice() as device:
        assert_right(device, small_kernel(), SHAPE)
    assert driver.loaded == ["ptx"]


@with_stand_in
def test_a_failed_load_shows_both_compilers_logs(driver):
    broken = small_kernel().plan().ptx().replace("ret;", "ret (;", 1)
    with CudaDevice() as device, pytest.raises(LoadError, match=r"(?s)INVALID_PTX.*ptx input, line \d+.*ptxas failed"):
        device.run(broken, [])


@with_stand_in
def test_an_old_driver_says_which_version_it_lacks(driver):
    driver.takes_cubins, driver.newest_ptx = False, (7, 0)
    with CudaDevice() as device, pytest.raises(LoadError, match=r"Unsupported \.version 7\.5"):
        assert_right(device, small_kernel(), SHAPE)


@with_stand_in
def test_shared_memory_past_48_kib_is_opted_into(driver, monkeypatch):
    with CudaDevice() as device:
        assert_right(device, small_kernel(**LARGE), SHAPE)
    assert driver.launched[0].shared == 147456
    monkeypatch.setattr("ptxgen.cuda.modules.DEFAULT_SHARED", 1 << 20)
    with CudaDevice() as device, pytest.raises(DeviceError, match="cuLaunchKernel failed: CUDA_ERROR_INVALID_VALUE"):
        assert_right(device, small_kernel(**LARGE), SHAPE)


@with_stand_in
def test_a_gpu_with_less_shared_memory_than_the_target_is_named(driver):
    driver.gpus = [Gpu("Stand-in RTX", get_target("sm_86"))]
    with CudaDevice() as device, pytest.raises(LaunchError, match=r"147,456 bytes.*Stand-in RTX.*101,376"):
        assert_right(device, small_kernel(**LARGE), SHAPE)


@pytest.mark.parametrize("mistake", ["grid", "argument", "copy"])
@with_stand_in
def test_a_mistake_of_the_host_gives_a_wrong_answer(driver, monkeypatch, mistake):
    launch, upload = CudaDevice.launch, CudaDevice.upload

    def wrong(call):
        if mistake == "grid":
            return replace(call, grid=(call.grid[0] - 1, 1, 1))
        return replace(call, arguments=tuple(replace(a, value=96) if a.value == SHAPE.k else a for a in call.arguments))

    if mistake == "copy":
        monkeypatch.setattr(CudaDevice, "upload", lambda self, address, data: upload(self, address, data[:-2]))
    else:
        monkeypatch.setattr(CudaDevice, "launch", lambda self, module, call: launch(self, module, wrong(call)))
    candidate = small_kernel()
    with CudaDevice() as device:
        assert not Problem(candidate.op, SHAPE).check(device, candidate.plan(), candidate.plan().ptx()).ok


@pytest.mark.parametrize("index", [-1, 4])
@with_stand_in
def test_a_write_beside_a_buffer_breaks_its_guard_band(driver, index):
    with CudaDevice() as device:
        (finding,) = run_plan(device, stray_store(index), {}, {}).findings
    assert (finding.kind, finding.message) == ("out-of-bounds", f"byte {4 * index} of out, which has 16, was written")


@with_stand_in
def test_a_crash_is_reported_as_one_and_closing_adds_no_error(driver):
    with CudaDevice() as device, pytest.raises(KernelFault, match="ILLEGAL_ADDRESS"):
        run_plan(device, stray_store(1 << 20), {}, {})


@with_stand_in
def test_a_full_gpu_names_the_buffer(driver):
    with CudaDevice() as device, pytest.raises(DeviceError, match="no room for the 2,147,483,648 bytes of weights"):
        device.allocate("weights", 1 << 31)


@with_stand_in
def test_only_a_lack_of_memory_is_called_one(driver):
    with CudaDevice() as device:
        device.driver.call("cuCtxSetCurrent", 0)
        with pytest.raises(DeviceError, match=r"^cuMemAlloc failed: CUDA_ERROR_INVALID_CONTEXT") as raised:
            device.allocate("weights", 8)
    assert not isinstance(raised.value, OutOfMemory)
    gpu = BorrowedContext(0)
    with pytest.raises(DeviceError, match=r"^cuMemAllocAsync failed: CUDA_ERROR_INVALID_HANDLE"):
        Memory(gpu, 8, stream=12345)
    with pytest.raises(OutOfMemory, match="no room for 2,147,483,648 bytes"):
        Memory(gpu, 1 << 31)


@with_stand_in
def test_a_strided_host_array_is_sent_in_its_logical_order(driver):
    data = np.arange(12, dtype=np.uint8).reshape(3, 4).T
    with CudaDevice() as device:
        address = device.allocate("data", 12)
        device.upload(address, data)
        assert device.download(address, 12).tolist() == data.ravel().tolist()


@with_stand_in
def test_old_modules_are_unloaded_and_come_back(driver):
    with CudaDevice() as device:
        for value in (*range(12), 0):
            b = Builder("constant", "sm_80", threads=1)
            b.tensor(Tensor.dense("out", u32, [1], "output"))[0] = value
            assert run_plan(device, Plan(b.launch(1)), {}, {}).outputs["out"].tolist() == [value]
        assert sum(isinstance(each, str) for each in driver.objects.values()) == 8


@with_stand_in
def test_timing_counts_every_launch_and_rotates_operands_past_l2(driver):
    candidate = small_kernel(splits=2)
    plan, problem = candidate.plan(), Problem(candidate.op, SHAPE)
    with CudaDevice() as device, problem.operands(device) as operands:
        timing = time_plan(device, operands, plan, plan.ptx())
    gemm, reduction = driver.launched[-2:]
    assert timing.median_ms == pytest.approx(launch_ms(gemm) + launch_ms(reduction), rel=1e-4)
    assert timing.spread == pytest.approx(0, abs=1e-4)
    assert timing.cold
    copies = {call.arguments[0].value for call in driver.launched if call.entry == gemm.entry}
    assert len(copies) * candidate.op.bytes_moved(SHAPE) >= 2 * driver.gpus[0].l2_size
    # A copy that had not been filled would have been read as uninitialized.
    assert (driver.findings, driver.objects, driver.allocations) == ([], {}, {})


@with_stand_in
def test_timing_says_when_operands_are_too_small_to_leave_l2(driver, monkeypatch):
    monkeypatch.setattr("ptxgen.cuda.timing._MOST_COPIES", 2)
    candidate = small_kernel()
    with CudaDevice() as device, Problem(candidate.op, SHAPE).operands(device) as operands:
        assert not time_plan(device, operands, candidate.plan(), candidate.plan().ptx()).cold
