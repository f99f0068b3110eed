"""The probes of gpu-check on the stand-in driver, whose clocks count instructions."""

import io
import pickle
import time
from concurrent.futures import Future
from functools import partial

import numpy as np
import pytest

from gpucheck import probes
from gpucheck.archive import Archive
from gpucheck.options import Options
from gpucheck.probes import clusters, rates, tensor_cores
from gpucheck.session import Session
from ptxgen.bench import Bench, suite_of_spec
from ptxgen.bench.worker import BenchWorker
from ptxgen.common.workers import JobError, described
from ptxgen.cuda import timing
from ptxgen.emulator import Emulator
from ptxgen.kernels import cost
from ptxgen.ptx.targets import get_target
from ptxgen.spec import load_specs
from tests.cuda.standin.driver import Gpu
from tests.cuda.standin.worker import on_one_version, with_stand_in
from tests.support import write_spec

pytestmark = pytest.mark.usefixtures("ptxas")

SHORT = 0.001
GEMM = "op: gemm\nshape: {m: 8, n: 136, k: 16}\nlayout: nt\nkernel: {family: wgmma, tile: 64x32x64}\n"
GROUPED = "op: grouped_gemm\nshape: {m: 8, n: 16, k: 16, experts: 1}\nkernel: {family: wgmma, tile: 64x32x64}\n"


def copied(thing):
    return pickle.loads(pickle.dumps(thing))


def without_state(job, _):
    return job()


class Inline:
    """A worker and a pool that run their jobs at once, in this process. Jobs and results must still pickle."""

    alive, size = True, 1

    def __init__(self):
        self.bench_worker = BenchWorker()

    def call(self, job, limit, listen=None):
        try:
            return copied(copied(job)(self.bench_worker))
        except Exception as error:
            raise JobError(*described(error)) from error

    def submit(self, job, limit=None):
        future = Future()
        try:
            future.set_result(self.call(partial(without_state, job), limit))
        except JobError as error:
            future.set_exception(error)
        return future


@pytest.fixture
def specs(tmp_path):
    return [write_spec(tmp_path, GEMM, "dense.yaml"), write_spec(tmp_path, GROUPED, "experts.yaml")]


def small_gpu(driver, monkeypatch, **facts):
    driver.gpus = [Gpu(**{"sms": 2, "l2_size": 256} | facts)]
    driver.emulator.sms = driver.gpus[0].sms
    monkeypatch.setattr(timing, "_FEWEST_RUNS", 1)


def measured(out, match, specs=(), archive=None):
    inline = Inline()
    bench, options = Bench(inline, inline, out / "results"), Options(out, match=match, specs=specs, seconds=SHORT)
    suites = [suite_of_spec(spec, bench.machine) for spec in load_specs(specs)] if specs else []
    archive = archive or Archive(bench.machine.provenance())
    probes.measure(Session(options, archive, inline, inline, bench, suites, "probes", time.monotonic() + 600))
    return archive


def outcomes(archive):
    return {task["task"]: (task["status"], task["cause"]) for task in archive.of_step("probes")}


def tamper(driver, old, new):
    """The GPU runs other code than it was given."""
    execute = driver._execute
    driver._execute = lambda ptx, *rest, **keys: execute(ptx.replace(old, new), *rest, **keys)


@on_one_version
@with_stand_in
def test_every_microbenchmark_gives_its_checksum_with_no_finding(driver, monkeypatch, tmp_path):
    small_gpu(driver, monkeypatch)
    driver.emulator = Emulator(sms=2)
    monkeypatch.setattr(cost, "SHARED_LATENCY", 77)
    archive = measured(tmp_path, "/rate ")
    assert (outcomes(archive), driver.findings) == (dict.fromkeys(rates.PROBES, ("passed", None)), [])
    latency = archive.tasks["probes", "rate shared load latency"]
    assert 2 < latency["measured"] < 2.5  # a load and a move for each hop, and the loop's own
    assert (
        f"| shared load latency | clocks | {latency['measured']:.4g} | 77 |" in archive.files[probes.FINDINGS].decode()
    )


@on_one_version
@with_stand_in
def test_a_wrong_sum_or_control_fails_and_a_resumed_run_keeps_the_findings(driver, monkeypatch, tmp_path):
    small_gpu(driver, monkeypatch)
    measured(tmp_path, "block barrier")
    tamper(driver, ".bf16.bf16.", ".f16.f16.")
    archive = Archive.read(tmp_path / "gpu-check.zip")
    measured(tmp_path, "rate mma.sync|mma.sync-bf16", archive=archive)
    found, page = outcomes(archive), archive.files[probes.FINDINGS].decode()
    assert found["rate mma.sync bf16"][1].startswith("the results of run 0 sum to")
    assert found["special values mma.sync-bf16-f32"] == ("failed", "16 of 16 dot products of small integers are wrong")
    assert ("| block barrier | clocks |" in page, "| rate mma.sync bf16 | failed |" in page) == (True, True)


@on_one_version
@with_stand_in
def test_special_values_are_recorded_with_the_gpus_own_bits(driver, monkeypatch, tmp_path):
    small_gpu(driver, monkeypatch)
    real = tensor_cores.dot_products

    def with_other_nans(device, *rest):
        d = real(device, *rest)
        return d if isinstance(device, Emulator) else np.where(np.isnan(d.view(np.float32)), 0x7FABCDEF, d)

    monkeypatch.setattr(tensor_cores, "dot_products", with_other_nans)
    archive = measured(tmp_path, "wgmma-bf16")
    (task,) = archive.of_step("probes")
    kept = np.load(io.BytesIO(archive.files[task["kept"]]))
    at = kept["case"].tolist().index("inf * 0")
    assert (task["status"], kept["version"], kept["format"]) == ("passed", 1, "bf16")
    assert (kept["a"][at, 0], kept["b"][at, 0], kept["c"][at], kept["d"][at]) == (0x7F80, 0, 0, 0x7FABCDEF)
    assert sum(task["differing"].values()) == np.isnan(kept["d_emulator"].view(np.float32)).sum()
    assert "0 \\* inf is 0x7fabcdef, not" in archive.files[probes.FINDINGS].decode()


@with_stand_in
def test_clusters_are_counted_by_the_model_the_driver_and_a_kernel(driver, monkeypatch):
    small_gpu(driver, monkeypatch, sms=12, gpcs=(5, 7))
    bench_worker = BenchWorker()
    answer = clusters.run(clusters.build(4, bench_worker.machine(), SHORT), bench_worker)
    counts = [answer.details[key] for key in ("assumed", "driver", "observed", "sms_used")]
    assert (counts, answer.problem, driver.findings) == ([2, 2, 3, 12], None, [])  # the emulator has no GPCs


@on_one_version
@with_stand_in
def test_pairs_differ_in_one_thing_and_only_the_unfenced_side_may_be_wrong(driver, monkeypatch, tmp_path, specs):
    small_gpu(driver, monkeypatch, sms=12, gpcs=(5, 3, 3, 1))
    execute = driver._execute

    def idle_without_it(ptx, call, timed_only=False):
        lacking = {"grouped_gemm_wgmma": "fence.proxy.async", "gemm_wgmma": "bulk.prefetch"}.get(call.entry, "")
        execute(ptx, call, timed_only or lacking not in ptx)

    driver._execute = idle_without_it
    archive = measured(tmp_path, "pair (launch|proxy|L2 prefetch, gemm|grid of 2x2)", specs)
    tasks = {task["paired"]["suite"]: task for task in archive.of_step("probes")}
    sides = {topic: [side["status"] for side in task["paired"]["peers"].values()] for topic, task in tasks.items()}
    assert {topic: (task["status"], sides[topic]) for topic, task in tasks.items()} == {
        "launch": ("passed", ["measured"] * 2),
        "proxy fence": ("passed", ["measured", "wrong"]),
        "L2 prefetch": ("failed", ["measured", "wrong"]),
        "grid of 2x2 clusters": ("passed", ["measured"] * 3),
    }
    assert {call.dependent for call in driver.launched if call.entry == "numbering"} == {False, True}
    page = archive.files[probes.FINDINGS].decode()
    assert ("1 clusters against 2 clusters" in page, "3 clusters against 2 clusters" in page) == (True, True)
    assert {call.grid[0] for call in driver.launched if call.entry == "gemm_wgmma"} >= {4, 8, 12}
    assert f"| programmatic dependent launch | us | 170 | {1e6 * cost.OVERLAPPED_LAUNCH:g} |" in page


@on_one_version
@with_stand_in
def test_an_older_gpu_skips_what_it_lacks_and_so_does_a_family_that_hangs(driver, monkeypatch, tmp_path, specs):
    small_gpu(driver, monkeypatch, name="Ampere", target=get_target("sm_80"))
    monkeypatch.setattr(probes, "hangs", lambda session, op, family: op == "grouped_gemm")
    match = "of 8|TMA step|mma.sync-e4m3-f32|launch|fence.*8192|prefetch, gemm wgmma 16x"
    found = sorted(outcomes(measured(tmp_path, match)).values(), key=str)
    assert [status for status, _ in found] == ["passed"] + ["skipped"] * 5
    assert {"Ampere has no wgmma", "Ampere has no tma", "the wgmma family of grouped_gemm hangs"} < {
        c for _, c in found
    }
