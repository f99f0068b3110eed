import pytest

from ptxgen.builder import Builder
from ptxgen.dtypes import tf32
from ptxgen.errors import InputError, ToolError
from ptxgen.ops import Epilogue, Gemm
from ptxgen.plan import Plan
from ptxgen.ptx import tools
from ptxgen.ptx.targets import TARGETS, blocks_per_sm, get_target, register_limit, target_for
from tests.kernels.configs import wgmma
from tests.support import kernel_for

RELEASED = [(6, minor) for minor in range(2, 6)] + [(major, minor) for major in (7, 8) for minor in range(9)]
SMALL = {"tile": (32, 32, 32), "splits": 1}


def assert_declares_the_lowest_version(plan):
    ptx, previous = plan.ptx(), RELEASED[RELEASED.index(plan.ptx_version) - 1]
    assert tools.assemble(ptx, plan.target.name).cubin
    lowered = ptx.replace(".version {}.{}".format(*plan.ptx_version), ".version {}.{}".format(*previous))
    with pytest.raises(ToolError, match=r"(?i)version"):
        tools.assemble(lowered, plan.target.name)


@pytest.mark.parametrize("target", TARGETS)
def test_an_empty_kernel_needs_only_its_targets_version(ptxas, target):
    assert_declares_the_lowest_version(Plan(Builder("empty", target, 32).launch(1)))


@pytest.mark.parametrize(
    ("op", "stages", "version"),
    [(Gemm(), 3, (7, 5)), (Gemm(epilogue=Epilogue(activation="relu")), 1, (7, 0)), (Gemm(tf32, tf32), 1, (7, 0))],
)
def test_a_gemm_needs_what_its_instructions_need(ptxas, op, stages, version):
    plan = kernel_for(op, [], stages=stages, **SMALL).plan()
    assert plan.ptx_version == version
    assert_declares_the_lowest_version(plan)


@pytest.mark.parametrize(("settings", "version"), [({}, (8, 0)), ({"splits": 2, "cluster_sum": True}, (8, 1))])
def test_a_hopper_gemm_needs_what_its_instructions_need(ptxas, settings, version):
    plan = wgmma(**settings).plan()
    assert plan.ptx_version == version
    assert_declares_the_lowest_version(plan)


def test_targets_by_name_and_by_gpu():
    assert {get_target(name).name for name in ("SM90a", "sm-90A", "90a", " sm_90a ")} == {"sm_90a"}
    assert [target_for(each).name for each in [(8, 6), (8, 8), (9, 0), (10, 3)]] == [
        "sm_86",
        "sm_87",
        "sm_90a",
        "sm_100",
    ]
    assert not get_target("sm_90a").runs_on((10, 0))
    with pytest.raises(InputError, match="choose from sm_75"):
        get_target("sm_70")


def test_occupancy():
    assert [register_limit(threads) for threads in (128, 256, 288, 384, 512, 1024)] == [255, 255, 168, 168, 128, 64]
    a100 = get_target("sm_80")
    assert blocks_per_sm(a100, 128, 240, 49152) == 2
    assert blocks_per_sm(a100, 128, 64, 65536) == 2
    assert blocks_per_sm(a100, 1024, 16, 0) == 2


@pytest.mark.parametrize("in_memory", [True, False])
def test_the_tools_leave_no_file_and_on_linux_need_no_disk(nvdisasm, monkeypatch, tmp_path, in_memory):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing" if in_memory else tmp_path))
    if not in_memory:
        monkeypatch.delattr("os.memfd_create")
    ptx = f".version 7.0\n.target sm_80\n.address_size 64\n.entry k{in_memory:d}() {{ ret; }}"
    assert "EXIT" in tools.disassemble(tools.assemble(ptx, "sm_80").cubin)
    assert ("kernel.ptx, line 4" in tools.ptxas_log(ptx.replace("ret", "rot"), "sm_80")[1], [*tmp_path.iterdir()]) == (
        True,
        [],
    )


def test_ptxas_reports_spills(ptxas):
    ptx = kernel_for(Gemm(), [], tile=(128, 128, 32), warps=(2, 2), splits=1).plan().ptx()
    squeezed = tools.assemble(ptx.replace(".minnctapersm 2", ".minnctapersm 4"), "sm_80").entries["gemm_mma"]
    assert (squeezed.registers, squeezed.spill_bytes > 0, squeezed.stack_bytes > 0) == (128, True, True)


@pytest.mark.parametrize(("setting", "message"), [("none", "ptxas was not found"), ("/no/such/ptxas", "not a program")])
def test_a_missing_ptxas_is_explained(monkeypatch, setting, message):
    monkeypatch.setenv("PTXGEN_PTXAS", setting)
    with pytest.raises(ToolError, match=message):
        tools.assemble("", "sm_80")
