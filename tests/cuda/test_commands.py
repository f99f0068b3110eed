"""`verify` and `tune` as they run on a machine with a GPU."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import yaml

from ptxgen.cuda import CudaDevice
from ptxgen.ptx.targets import get_target
from ptxgen.spec.emit import emit
from ptxgen.tune.store import read_records
from tests.cuda.standin.driver import Gpu
from tests.cuda.standin.worker import with_stand_in
from tests.emulator.harness import kernel_text
from tests.support import SMALL_SPEC, assert_folder_passes, corpus, ptxgen, write_spec

pytestmark = pytest.mark.usefixtures("ptxas")

# The stand-in's time grows with the number of blocks, so the largest tile is the fastest.
TUNED_SPEC = SMALL_SPEC + "tune: {tile: [32x32x32, 32x96x32, 64x96x32]}\n"
FOLDER = "spec/measured-Stand-in_H100"


def plant(monkeypatch, tile, old, new):
    """Break the PTX of the candidates with one tile."""

    def planted(name, candidate, shapes):
        kernel = emit(name, candidate, shapes)
        assert old in kernel.ptx
        return replace(kernel, ptx=kernel.ptx.replace(old, new)) if candidate.config.tile == tile else kernel

    for module in ("shortlist", "search"):
        monkeypatch.setattr(f"ptxgen.tune.{module}.emit", planted)


def tune(tmp_path):
    result = ptxgen("tune", write_spec(tmp_path, TUNED_SPEC), "--results", tmp_path, "--json")
    records = read_records(tmp_path / FOLDER / "trials.jsonl")
    return result, {tuple(record["spec"]["kernel"]["tile"]): record for record in records}


@with_stand_in
def test_verify_takes_the_gpu_and_says_so(driver, tmp_path):
    result = ptxgen("verify", write_spec(tmp_path, SMALL_SPEC), "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["ok"], report["device"], report["skipped"]) == (0, True, "Stand-in H100", [])
    assert "Stand-in H100 (cuda:0)" in result.stderr
    assert len(driver.launched) >= len(report["cases"]) - 1 > 5


@with_stand_in
def test_auto_looks_for_a_gpu_that_can_run_the_target(driver, tmp_path):
    spec = write_spec(tmp_path, SMALL_SPEC + "target: sm_90a\n")
    driver.gpus = [Gpu("Old", get_target("sm_80")), Gpu("New")]
    assert "New (cuda:1)" in ptxgen("verify", spec).stderr
    driver.gpus.pop()
    assert "the emulator (Old cannot run sm_90a code)" in ptxgen("verify", spec).stderr
    for device, cause in (("cuda", "Old cannot run sm_90a code"), ("cuda:1", "there is no GPU 1")):
        refused = ptxgen("verify", spec, "--device", device)
        assert (refused.exit_code, cause in refused.stderr) == (2, True)


@with_stand_in
def test_a_driver_with_no_gpu_leaves_the_emulator(driver, tmp_path):
    driver.gpus = []
    result = ptxgen("verify", write_spec(tmp_path, SMALL_SPEC))
    assert result.exit_code == 0
    assert "the emulator (cuInit failed: CUDA_ERROR_NO_DEVICE)" in result.stderr


@with_stand_in
def test_emit_never_touches_the_driver(driver, tmp_path):
    driver.admit = lambda method: pytest.fail(f"{method.__name__} was called")
    assert ".target sm_80" in ptxgen("emit", write_spec(tmp_path, SMALL_SPEC)).stdout


@with_stand_in
def test_tune_measures_and_writes_a_winner_for_the_gpus_target(driver, tmp_path):
    result, records = tune(tmp_path)
    (summary,) = json.loads(result.stdout)["specs"]
    assert (result.exit_code, summary["basis"], summary["gpu"]) == (0, "measured", "Stand-in H100")
    assert [record["time_ms"] for _, record in sorted(records.items())] == pytest.approx([0.11, 0.07, 0.06], rel=1e-4)
    winner = yaml.safe_load((tmp_path / FOLDER / "winner-40x72x104.yaml").read_text())
    assert (winner["target"], winner["kernel"]["tile"]) == ("sm_90a", [64, 96, 32])
    rows = list(csv.DictReader((tmp_path / FOLDER / "table.csv").read_text().splitlines()))
    assert (rows[0]["tile"], rows[0]["winner"], rows[0]["basis"]) == ("64x96x32", "true", "measured")
    assert "estimate" not in (tmp_path / FOLDER / "table.md").read_text()
    assert (driver.findings, driver.allocations) == ([], {})


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        pytest.param("0f00000000", "0f3F800000", "wrong", id="wrong on the tuned shape"),
        pytest.param("%ctaid.y", "%ctaid.z", "wrong", id="wrong only with a batch"),
        pytest.param("ret;", "ret (;", "refused", id="does not compile"),
    ],
)
@with_stand_in
def test_a_faulty_candidate_is_recorded_and_never_wins(driver, monkeypatch, tmp_path, old, new, status):
    plant(monkeypatch, (64, 96, 32), old, new)
    result, records = tune(tmp_path)
    assert result.exit_code == 0
    assert json.loads(result.stdout)["specs"][0]["shapes"][0]["best"]["config"]["tile"] == [32, 96, 32]
    assert (records[64, 96, 32]["status"], records[64, 96, 32]["time_ms"]) == (status, None)
    assert records[64, 96, 32]["cause"]


@with_stand_in
def test_a_crash_fails_the_run_and_keeps_the_earlier_results(driver, monkeypatch, tmp_path):
    tune(tmp_path)
    before = {path: path.read_bytes() for path in (tmp_path / FOLDER).iterdir()}
    plant(monkeypatch, (32, 96, 32), "cvta.to.global.u64", "not.b64")
    result, records = tune(tmp_path)
    assert (result.exit_code, records[32, 96, 32]["status"]) == (1, "crashed")
    assert "CUDA_ERROR_MISALIGNED_ADDRESS" in (tmp_path / FOLDER / "failed.csv").read_text()
    for path, content in before.items():
        assert path.read_bytes().startswith(content)


@pytest.mark.parametrize(
    "folder", corpus("triton-sm90-cluster-multicast", "triton-sm90-tma-bf16-*", "nvcc-tma-ring", "nvcc-wmma")
)
@with_stand_in
def test_tensor_maps_and_clusters_reach_the_driver(driver, folder):
    with CudaDevice() as device:
        assert_folder_passes(folder, device)
    assert driver.launched[0].cluster == ((2, 1, 1) if "cluster" in folder.name else None)
    assert driver.findings == []


@with_stand_in
def test_run_passes_launch_attributes_and_reports_a_crash(driver, tmp_path):
    (tmp_path / "k.ptx").write_text(kernel_text("mov.u32 %r0, %cluster_nctarank; st.global.u32 [out], %r0;"))
    launch = "ptx: k.ptx\ngrid: 4\nblock: 1\ncluster: 4\ndependent: true\nbuffers: {c: {dtype: u32, shape: [1]}}\n"
    path = write_spec(tmp_path, launch + "args: [{u64: 0}, {buffer: c}]")
    assert ptxgen("run", path, "--out", tmp_path / "out").exit_code == 0
    assert (np.load(tmp_path / "out" / "c.npy").tolist(), driver.launched[0].dependent) == ([4], True)
    result = ptxgen("run", write_spec(tmp_path, launch + "args: [{u64: 0}, {u64: 0}]"), "--json")
    assert (result.exit_code, json.loads(result.stdout)["findings"][0]["kind"]) == (1, "out-of-bounds")


@with_stand_in
def test_tune_passes_over_a_gpu_that_is_too_old(driver, tmp_path):
    driver.gpus = [Gpu("Old", get_target("sm_75")), Gpu()]
    assert tune(tmp_path)[0].exit_code == 0


@with_stand_in
def test_scratch_that_does_not_fit_costs_only_that_candidate(driver, tmp_path):
    driver.gpus = [Gpu(memory=1 << 19)]
    spec = write_spec(tmp_path, SMALL_SPEC + "tune: {splits: [1, 64]}")
    assert ptxgen("tune", spec, "--results", tmp_path).exit_code == 0
    records = read_records(tmp_path / FOLDER / "trials.jsonl")
    assert {record["spec"]["kernel"]["splits"]: record["status"] for record in records} == {
        1: "verified",
        64: "refused",
    }


@with_stand_in
def test_a_driver_that_lacks_a_call_is_named(driver, monkeypatch, tmp_path):
    def missing(*arguments):
        raise RuntimeError("Function not found")

    monkeypatch.setattr("cuda.bindings.driver.cuEventElapsedTime", missing)
    result = tune(tmp_path)[0]
    assert (result.exit_code, "lacks cuEventElapsedTime; upgrade" in result.stderr) == (2, True)
