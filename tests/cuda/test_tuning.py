"""`tune` on the stand-in's GPUs: its timing in this process, and the whole command with its workers."""

import csv
import json
import math
import signal
import subprocess
import sys
import time

import pytest
import yaml

from ptxgen.common.journal import read_records
from ptxgen.cuda import CudaDevice
from ptxgen.cuda.timing import plan_launcher
from ptxgen.spec import load_spec
from ptxgen.tune import tune_spec
from ptxgen.tune.runners import Timer
from tests.cuda.standin import driver as standin
from tests.cuda.standin.driver import Gpu
from tests.cuda.standin.machine import environment, run_module
from tests.cuda.standin.worker import on_one_version, with_stand_in
from tests.support import ROOT, write_spec
from tests.tune.planting import in_tile, pool_with, tuned

pytestmark = pytest.mark.usefixtures("ptxas")

# The stand-in's time grows with the number of blocks: 0.11, 0.07 and 0.06 ms for these tiles.
SMALL, MIDDLE, LARGE = (32, 32, 32), (32, 96, 32), (64, 96, 32)
BASE = "op: gemm\nshape: {m: 40, n: 72, k: 24}\nkernel: {family: mma, warps: [1, 2], stages: 2, splits: 1}\n"
SPEC = BASE + "tune: {tile: [32x32x32, 32x96x32, 64x96x32]}\n"
FOLDER = "r/spec/measured-Stand-in_H100"


def timer(driver, monkeypatch, *change, **gpu):
    driver.gpus = [Gpu(l2_size=1024, **gpu)]
    monkeypatch.setattr("ptxgen.cuda.timing._FEWEST_RUNS", 1)
    return pool_with(Timer(CudaDevice()), *change)


def latest(path):
    return {tuple(record["spec"]["kernel"]["tile"]): record for record in read_records(path / "trials.jsonl", 1)}


@with_stand_in
def test_a_device_is_measured_and_the_winner_written_for_its_target(driver, monkeypatch, tmp_path):
    driver.gpus = [Gpu(l2_size=1024)]
    monkeypatch.setattr("ptxgen.cuda.timing._FEWEST_RUNS", 1)
    with CudaDevice() as gpu:
        tuning = tune_spec(load_spec(write_spec(tmp_path, SPEC)), gpu, tmp_path / "r")
        assert (tuning.ok, tuning.basis.kind, driver.findings, driver.allocations) == (True, "measured", [], {})
    records = latest(tmp_path / FOLDER)
    assert [records[tile]["time_ms"] for tile in (SMALL, MIDDLE, LARGE)] == pytest.approx([0.11, 0.07, 0.06], rel=1e-4)
    winner = yaml.safe_load((tmp_path / FOLDER / "winner-40x72x24.yaml").read_text())
    assert (winner["target"], winner["kernel"]["tile"], records[LARGE]["winner"]) == ("sm_90a", [64, 96, 32], True)
    rows = list(csv.DictReader((tmp_path / FOLDER / "table.csv").read_text().splitlines()))
    assert (rows[0]["tile"], rows[0]["winner"], rows[0]["basis"]) == ("64x96x32", "true", "measured")
    assert "estimate" not in (tmp_path / FOLDER / "table.md").read_text()


@with_stand_in
def test_a_clear_loser_is_timed_briefly_and_a_lucky_first_time_loses_the_final_timing(driver, monkeypatch, tmp_path):
    def only(tile, ms=None):
        monkeypatch.setattr(standin, "launch_ms", (lambda call: ms) if ms else honest)
        return tuned(tmp_path, BASE + f"tune: {{tile: [{list(tile)}]}}", pool)

    honest, pool = standin.launch_ms, timer(driver, monkeypatch)
    only(LARGE), only(MIDDLE, ms=0.05)
    monkeypatch.setattr(standin, "launch_ms", honest)
    tuning, trials = tuned(tmp_path, SPEC, pool)
    assert [(trial.stage, trial.spread is None) for trial in (trials[SMALL], trials[LARGE])] == [
        ("screened", True),
        ("final", False),
    ]
    assert (trials[MIDDLE].first_ms, trials[MIDDLE].time_ms) == pytest.approx((0.05, 0.07), rel=1e-4)
    assert tuning.standings[0].winner == trials[LARGE]
    launches = len(driver.launched)
    assert (tuned(tmp_path, SPEC, pool)[1], len(driver.launched)) == (trials, launches)


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        pytest.param("0f00000000", "0f3F800000", "wrong", id="wrong on the tuned shape"),
        pytest.param("%ctaid.y", "%ctaid.z", "wrong", id="wrong only with a batch"),
        pytest.param("// Main loop", "ret; //", "wrong", id="leaves the last one's output"),
        pytest.param("// Main loop", "st.global.u64 [%rd1], 0; ret; //", "wrong", id="overwrites an input"),
        pytest.param("ret;", "ret (;", "refused", id="does not compile"),
    ],
)
@on_one_version
@with_stand_in
def test_a_faulty_candidate_never_wins_and_no_other_is_blamed(driver, monkeypatch, tmp_path, old, new, status):
    pool = timer(driver, monkeypatch, in_tile(LARGE, old, new))
    for tiles in ([MIDDLE], [LARGE]):
        tuned(tmp_path, BASE + f"tune: {{tile: {json.dumps(tiles)}}}", pool)
    tuning, trials = tuned(tmp_path, SPEC, pool, fresh=True)
    assert (trials[LARGE].status, trials[LARGE].time_ms, trials[SMALL].status) == (status, None, "verified")
    assert tuning.standings[0].winner == trials[MIDDLE]


@pytest.mark.parametrize("sound_graphs", [0, 1], ids=["in its trial", "in the final timing"])
@on_one_version
@with_stand_in
def test_a_candidate_that_is_wrong_only_in_a_graph_never_wins(driver, monkeypatch, tmp_path, sound_graphs):
    graphs = []

    def launcher_of(gpu, module, plan, sizes, scratch):
        launch, runs = plan_launcher(gpu, module, plan, sizes, scratch), []
        if math.prod(plan.calls(sizes, dict.fromkeys(plan.tensors, elsewhere))[0].grid) > 1:
            return launch
        graphs.append(plan)  # of LARGE, which alone has one block

        def launch_elsewhere_in_the_graph(addresses):
            runs.append(addresses)
            is_sound = len(runs) == 1 or len(graphs) <= sound_graphs
            launch(addresses if is_sound else {**addresses, "c": elsewhere})

        return launch_elsewhere_in_the_graph

    pool = timer(driver, monkeypatch)
    elsewhere = CudaDevice().allocate("elsewhere", 40 * 72 * 4)
    monkeypatch.setattr("ptxgen.tune.runners.plan_launcher", launcher_of)
    tuning, trials = tuned(tmp_path, SPEC, pool)
    assert (trials[LARGE].status, trials[LARGE].time_ms, len(graphs)) == ("wrong", None, sound_graphs + 1)
    assert "is nan" in trials[LARGE].cause
    assert (tuning.standings[0].winner, trials[SMALL].status) == (trials[MIDDLE], "verified")


@with_stand_in
def test_on_the_callers_own_device_a_crash_stops_the_tuning_and_says_so(driver, monkeypatch, tmp_path):
    tuning, trials = tuned(tmp_path, SPEC, timer(driver, monkeypatch, in_tile(MIDDLE, "cvta.to.global.u64", "not.b64")))
    assert (tuning.ok, "context was lost" in tuning.stopped) == (False, True)
    assert [tile for tile, trial in trials.items() if trial.status != "verified"] == [MIDDLE]


@on_one_version
@with_stand_in
def test_scratch_that_does_not_fit_costs_only_that_candidate(driver, monkeypatch, tmp_path):
    text = BASE.replace("splits: 1", "tile: 32x32x32") + "tune: {splits: [1, 64]}"
    tuning, _ = tuned(tmp_path, text, timer(driver, monkeypatch, memory=1 << 19))
    assert [(each.candidate.config.splits, each.status) for each in tuning.standings[0].trials] == [
        (1, "verified"),
        (64, "refused"),
    ], [tuning.stopped, *(each.cause for each in tuning.standings[0].trials)]


def test_the_command_survives_every_kind_of_fault_on_all_the_gpus_of_one_model(library, tmp_path):
    faults = {"32x64x32": "idle", "64x64x32": "crash", "64x96x32": "hang", "32x32x32": None, "32x96x32": None}
    spec = write_spec(tmp_path, BASE + f"tune: {{tile: {list(faults)}}}")
    gpus = [["Old", "sm_75", 2**30], ["Other", "sm_80", 2**30], *[["Stand-in H100", "sm_90a", 2**30]] * 2]
    planted = {f"tile={tile}": fault for tile, fault in faults.items() if fault}
    options = ["--results", tmp_path / "r", "--time-limit", 10, "--json"]
    done = run_module(library, "ptxgen", "tune", spec, *options, faults=planted, STANDIN_GPUS=json.dumps(gpus))
    assert (done.returncode, "2 Stand-in H100; 2 of another model or driver stay idle" in done.stderr) == (0, True)
    assert json.loads(done.stdout)["specs"][0]["shapes"][0]["best"]["config"]["tile"] == list(MIDDLE)
    statuses = {"x".join(map(str, tile)): record["status"] for tile, record in latest(tmp_path / FOLDER).items()}
    assert statuses == dict(zip(faults, ["wrong", "crashed", "hung", "verified", "verified"], strict=True))
    assert [path.name for path in (tmp_path / "r" / "spec").iterdir()] == ["measured-Stand-in_H100"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_a_run_that_is_stopped_goes_on_without_losing_or_repeating_a_trial(library, tmp_path, stop):
    arguments = ["ptxgen", "tune", write_spec(tmp_path, SPEC), "--results", tmp_path / "r"]
    # One candidate hangs, so the run is sure to be caught in the middle.
    stuck = environment(library, {"tile=64x96x32": "hang"}, STANDIN_GPUS=json.dumps([[Gpu.name, "sm_90a", 2**30]] * 2))
    with subprocess.Popen(
        [sys.executable, "-m", *arguments], env=stuck, cwd=ROOT, stderr=subprocess.PIPE, text=True
    ) as first:
        while first.poll() is None and len(latest(tmp_path / FOLDER)) < 2:
            time.sleep(0.05)
        first.send_signal(stop)
        told = first.communicate(timeout=60)[1]  # it ends only when the workers, which share it, have
    assert (first.returncode, "Traceback" in told) == (130 if stop == signal.SIGINT else -stop, False)
    before = read_records(tmp_path / FOLDER / "trials.jsonl", 1)
    assert set(latest(tmp_path / FOLDER)) == {SMALL, MIDDLE}

    done = run_module(library, *arguments)
    records = read_records(tmp_path / FOLDER / "trials.jsonl", 1)
    assert (done.returncode, "2 stored trials were kept" in done.stderr, records[: len(before)]) == (0, True, before)
    first_timings = [tuple(each["spec"]["kernel"]["tile"]) for each in records if each["stage"] != "final"]
    assert sorted(first_timings) == [SMALL, MIDDLE, LARGE]


def test_a_gpu_that_was_insisted_on_and_cannot_run_the_target_is_an_error(library, tmp_path):
    spec, gpus = write_spec(tmp_path, SPEC), json.dumps([["Old", "sm_75", 2**30]])
    done = run_module(
        library, "ptxgen", "tune", spec, "--device", "cuda", "--results", tmp_path / "r", STANDIN_GPUS=gpus
    )
    assert (done.returncode, "Old cannot run sm_80 code" in done.stderr) == (2, True)
