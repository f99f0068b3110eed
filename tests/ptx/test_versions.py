import pytest

from ptxgen.builder import Builder
from ptxgen.dtypes import b16, b32, f32, tf32
from ptxgen.errors import ConfigError, InputError, ToolError
from ptxgen.kernels.epilogue.section import Epilogue
from ptxgen.ops.gemm.op import Gemm
from ptxgen.plan import Plan
from ptxgen.ptx import tools
from ptxgen.ptx.targets import TARGETS, blocks_per_sm, get_target, register_limit, target_for
from ptxgen.ptx.versions import oldest_driver
from tests.kernels.configs import wgmma
from tests.support import kernel_for

RELEASED = [(6, minor) for minor in range(2, 6)] + [(major, minor) for major in (7, 8) for minor in range(9)] + [(9, 0)]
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


@pytest.mark.parametrize(
    ("target", "opcode", "version", "cuda"),
    [
        ("sm_89", "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32", (8, 4), "12.4"),
        ("sm_89", "mma.sync.aligned.m16n8k32.row.col.f16.e5m2.e5m2.f16", (8, 7), "12.8"),
        ("sm_89", "cvt.rn.satfinite.e4m3x2.f32", (8, 1), "12.1"),
        ("sm_90", "cvt.rn.satfinite.e4m3x2.f32", (7, 8), "11.8"),
        ("sm_90", "%aggr_smem_size", (8, 1), "12.1"),
    ],
)
def test_the_builder_declares_the_version_of_what_no_family_writes(ptxas, target, opcode, version, cuda):
    b = Builder("k", target, 32)
    word, sums = b.var(b32, 0), [b.var(b32, 0)] * 2 if opcode.endswith("f16") else [b.var(f32, 0.0)] * 4
    if opcode.startswith("mma"):
        b.emit(opcode, sums, [word] * 4, [word] * 2, sums)
    elif opcode.startswith("cvt"):
        b.compute(b16, opcode, *sums[:2])
    else:
        b.special(opcode)
    plan = Plan(b.launch(1))
    assert (plan.ptx_version, oldest_driver(plan.ptx_version)[0]) == (version, cuda)
    assert_declares_the_lowest_version(plan)


def test_the_builder_refuses_what_the_target_lacks():
    with pytest.raises(ConfigError, match=r"sm_80 has no tcgen05\.\S+, which needs an 'a' or 'f' target from sm_100"):
        Builder("k", "sm_80", 32).emit("tcgen05.fence::before_thread_sync")
    with pytest.raises(ConfigError, match="sm_80 has no %cluster_ctarank, which needs sm_90 or later"):
        Builder("k", "sm_80", 32).special("%cluster_ctarank")


def test_every_version_has_its_driver():
    drivers = [oldest_driver(version)[1] for version in RELEASED[1:]]
    assert drivers == sorted(set(drivers))


def test_targets_by_name_and_by_gpu():
    assert {get_target(name).name for name in ("SM90a", "sm-90A", "90a", " sm_90a ")} == {"sm_90a"}
    gpus = {(8, 6): "sm_86", (8, 8): "sm_87", (9, 0): "sm_90a", (10, 3): "sm_103a", (11, 0): "sm_110a"}
    gpus |= {(12, 1): "sm_121a", (10, 1): "sm_100", (10, 7): "sm_103f", (13, 0): "sm_121"}
    assert {gpu: target_for(gpu).name for gpu in gpus} == gpus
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
