"""Blackwell's targets in every command, and those before sm_75 in `run`."""

import numpy as np
import pytest

from ptxgen import emit_kernel, matmul
from ptxgen.cuda.modules import architecture
from ptxgen.errors import InputError, PtxError
from ptxgen.ptx import tools
from ptxgen.ptx.targets import TARGETS, module_target
from tests.emulator.harness import FIRST_LINE, kernel_text, run
from tests.support import ptxgen

BLACKWELL = {name: target for name, target in TARGETS.items() if target.number >= 100}
SPEC = "op: gemm\nshape: {m: 8, n: 8, k: 8}\nkernel: {family: naive}\ntune: {block: [[8, 8]]}\n"


def empty(target, directives=""):
    return f".version 9.0 .target {target} .address_size 64 .entry k() {directives} {{ ret; }}"


@pytest.mark.parametrize("target", ["sm_52", "compute_90a", "sm_101f", "sm_101a", *BLACKWELL])
def test_a_gpu_runs_what_ptxas_assembles_for_it(ptxas, target):
    gpus = [(9, 0), (10, 0), (10, 3), (11, 0), (12, 0), (12, 1)]
    taken = [gpu for gpu in gpus if tools.ptxas_log(empty(target), architecture(gpu, target))[0]]
    assert [gpu for gpu in gpus if module_target(target).runs_on(gpu)] == taken != []


@pytest.mark.parametrize("target", ["sm_88", *(name for name, each in TARGETS.items() if not each.suffix)])
def test_an_sm_holds_the_threads_that_ptxas_says(ptxas, target):
    blocks = module_target(target).threads_per_sm // 256
    logs = (tools.ptxas_log(empty(target, f".maxntid 256 .minnctapersm {n}"), target)[1] for n in (blocks, blocks + 1))
    assert ["out of range" in log for log in logs] == [False, True]


@pytest.mark.parametrize("target", ["sm_100f", "sm_103a", "sm_110", "sm_121"])
def test_a_python_call_is_right_and_its_kernel_assembles(ptxas, target):
    a = (np.arange(24 * 16).reshape(24, 16) % 5).astype("f2")
    assert np.array_equal(matmul(a, a.T, target=target, device="emulator"), a @ a.T)
    ptx = emit_kernel({"op": "gemm", "target": target, "shape": {"m": 24, "n": 24, "k": 16}}).ptx
    assert (f".target {target}\n" in ptx, bool(tools.assemble(ptx, target).cubin)) == (True, True)


def test_the_commands_take_a_familys_target(ptxas, tmp_path):
    (spec := tmp_path / "k.yaml").write_text(SPEC + "target: sm_121f\n")
    for command in (["verify"], ["tune", "--results", tmp_path / "results"]):
        result = ptxgen(*command, spec, "--device", "emulator")
        assert (result.exit_code, "sm_121f" in result.output) == (0, True), result.output
    assert ptxgen("export", spec, "--out", tmp_path, "--results", tmp_path / "results").exit_code == 0
    assert "For sm_121f. Needs CUDA 12.9 (driver 575)" in (tmp_path / "k.c").read_text()


@pytest.mark.parametrize("target", ["sm_30", "sm_52", "compute_70", "sm_88", "sm_101a", "sm_110f"])
def test_run_takes_any_target_of_ptx(tmp_path, target):
    (tmp_path / "k.ptx").write_text(kernel_text("st.global.u32 [mine], t;", target))
    launch = "ptx: k.ptx\nbuffers: {out: {dtype: u32, shape: [4]}}\ngrid: 1\nblock: 4\n"
    (tmp_path / "k.yaml").write_text(launch + "args: [{buffer: out}, {buffer: out}]")
    result = ptxgen("run", tmp_path / "k.yaml", "--device", "emulator", "--out", tmp_path)
    assert result.exit_code == 0, result.output
    assert np.load(tmp_path / "out.npy").tolist() == [0, 1, 2, 3]


def test_the_emulator_refuses_what_no_gpu_would_load():
    with pytest.raises(PtxError, match=r"cp\.async\.wait_all needs sm_80 or later, but the target is sm_52") as raised:
        run("cp.async.wait_all;", target="sm_52")
    assert raised.value.line == FIRST_LINE
    with pytest.raises(InputError, match="unknown target 'sm_80a'"):
        run("", target="sm_80a")
