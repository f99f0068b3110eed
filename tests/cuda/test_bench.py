"""The benchmark's parts on the stand-in driver, and `ptxgen bench` whole."""

import csv
import importlib.util
import json
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest

from ptxgen.bench import Bench, BenchOptions, ceilings, comparison, libraries, suite_of_spec
from ptxgen.bench.ours import PTXGEN
from ptxgen.bench.worker import BenchWorker
from ptxgen.common.journal import read_records
from ptxgen.common.workers import JobError
from ptxgen.cuda import CudaDevice
from ptxgen.cuda.timing import Rotation, captured, time_interleaved
from ptxgen.dtypes import bf16, e4m3, e5m2, f16, f32, tf32
from ptxgen.errors import DeviceError, Unavailable
from ptxgen.kernels.epilogue.section import Epilogue
from ptxgen.ops.gemm.bench import triton_peer
from ptxgen.ops.gemm.bench.cublas import CUBLAS, CUBLAS_LT, Cublas
from ptxgen.ops.gemm.bench.reference import reference_plan
from ptxgen.ops.gemm.bench.workload import GemmWorkload
from ptxgen.ops.gemm.op import Gemm, GemmShape
from ptxgen.spec import load_spec
from ptxgen.spec.winners import stored_choice
from ptxgen.tune import tune_spec
from ptxgen.verify import Verdict
from tests.cuda.standin.blas import CUBLAS_MS, LT_MS, Blas
from tests.cuda.standin.driver import Gpu
from tests.cuda.standin.machine import run_module
from tests.cuda.standin.worker import on_one_version, with_stand_in
from tests.support import need, write_spec

pytestmark = pytest.mark.usefixtures("ptxas")

PADDED = GemmShape(5, 6, 7, 2, lda=9, ldb=8, ldc=11, out_offset=3)
_bench_workers = []  # one that was collected would free its addresses in the next test's driver


def staged(driver, monkeypatch, op, shape, kind=GemmWorkload):
    driver.gpus = [Gpu(l2_size=256)]
    monkeypatch.setattr("ptxgen.cuda.timing._FEWEST_RUNS", 1)
    functions = Blas(driver).functions()
    monkeypatch.setattr(libraries, "_open", lambda name: functions)
    libraries.library.cache_clear()
    bench_worker, workload = BenchWorker(), kind(op.suited_to([shape]), shape)
    _bench_workers.append(bench_worker)
    bench_worker.set_up(workload, seed=0)
    return bench_worker, workload


def first_variant(peer, workload, bench_worker):
    variant = peer.variants(workload, bench_worker.machine(), 1)[0]
    return variant.build(*variant.arguments)


@pytest.mark.parametrize(
    ("peers", "op", "shape"),
    [
        ("both", Gemm(bf16, bf16, bf16, "nt"), GemmShape(5, 6, 7)),
        ("both", Gemm(f16, f16, f32, "tn", Epilogue(alpha=-0.5, beta=2.0)), PADDED),
        ("both", Gemm(tf32, tf32, f32, "nn"), GemmShape(5, 6, 7, 3, broadcast_b=True)),
        ("Lt", Gemm(bf16, bf16, bf16, "tt", Epilogue(f32, "gelu")), GemmShape(5, 6, 7)),
        ("Lt", Gemm(e4m3, e5m2, bf16, "nt", Epilogue(bf16, "relu", scales="row")), GemmShape(5, 6, 7)),
    ],
)
@with_stand_in
def test_nvidias_libraries_are_asked_for_our_product(driver, monkeypatch, peers, op, shape):
    bench_worker, workload = staged(driver, monkeypatch, op, shape)
    assert bench_worker.admit(0, first_variant(CUBLAS_LT, workload, bench_worker))[0].problems == []
    if peers == "both":
        verdict, made_by = bench_worker.admit(1, first_variant(CUBLAS, workload, bench_worker))
        assert (verdict.problems, made_by) == ([], "cuBLAS 13.1.2")
    else:
        with pytest.raises(Unavailable):
            first_variant(CUBLAS, workload, bench_worker)
    bench_worker.clear()
    assert (len(driver.allocations), driver.findings) == (1, [])  # the libraries' workspace stays


@pytest.mark.parametrize(("layout", "shape"), [("nt", GemmShape(1, 48, 272)), ("tn", PADDED)])
@on_one_version
@with_stand_in
def test_tritons_kernel_is_right_as_it_is_launched(driver, monkeypatch, session_folder, layout, shape):
    need(importlib.util.find_spec("triton"), "Triton")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(session_folder / "triton-bench"))
    monkeypatch.setattr(triton_peer, "CONFIGS", [triton_peer.Config((64, 32, 32), 4, 3)])
    bench_worker, workload = staged(driver, monkeypatch, Gemm(bf16, bf16, bf16, layout), shape)
    contender = first_variant(triton_peer.TRITON, workload, bench_worker)
    assert (bench_worker.admit(0, contender)[0].problems, driver.findings, driver.loaded[-2]) == ([], [], "cubin")
    assert ("wgmma" in contender.ptx, "cp.async" in contender.ptx) == (True, layout == "nt")


@pytest.fixture
def session_folder(tmp_path_factory):
    return tmp_path_factory.getbasetemp()


class Altered:
    """cuBLAS, with something wrong about some of its runs."""

    def __init__(self, fault):
        self.fault, self.runs = fault, 0

    def open(self, stage, workload, cleanup):
        launch, made_by = Cublas(True).open(stage, workload, cleanup)

        def altered(addresses):
            self.runs += 1
            if self.fault == "one element":
                launch(addresses)
                stage.gpu.driver.call("cuMemsetD8", addresses["c"] + 2 * (6 * 5 - 1), 0x42, 2)
            elif self.fault == "past the end":
                launch(addresses)
                stage.gpu.driver.call("cuMemsetD8", addresses["c"] + 2 * 6 * 5, 0, 2)
            elif self.fault == "idle in a graph" and self.runs == 1:
                launch(addresses)

        return altered, made_by


@with_stand_in
def test_a_contender_that_is_wrong_anywhere_is_not_admitted(driver, monkeypatch):
    bench_worker, _ = staged(driver, monkeypatch, Gemm(), GemmShape(5, 6, 7))
    for fault, problem in [
        ("one element", "c[0, 4, 5] is 3.128906 and should be"),
        ("past the end", "out-of-bounds: byte 60 of c"),
        ("idle", "is nan"),
        ("idle in a graph", "is nan"),
    ]:
        assert bench_worker.admit(0, Cublas(True))[0].ok  # what it leaves in c must not let the next one pass
        assert problem in bench_worker.admit(1, Altered(fault))[0].problems[0]
        with pytest.raises(KeyError):
            bench_worker.time_in_turns([1], 1.0, 2)


@on_one_version
@with_stand_in
def test_a_wrong_reference_is_caught_by_numpy(driver, monkeypatch):
    monkeypatch.setattr(
        "ptxgen.ops.gemm.bench.workload.reference_plan",
        lambda op, target: reference_plan(replace(op, layout="nt"), target),
    )
    with pytest.raises(DeviceError, match="away from NumPy's"):
        staged(driver, monkeypatch, Gemm(), GemmShape(8, 8, 8))


@on_one_version
@with_stand_in
def test_operands_longer_than_their_pattern_are_filled_to_the_end(driver, monkeypatch):
    monkeypatch.setattr("ptxgen.ops.gemm.bench.workload.PATTERN_SHAPE", GemmShape(3, 5, 7))
    bench_worker, _ = staged(
        driver, monkeypatch, Gemm(epilogue=Epilogue(alpha=1.25)), GemmShape(13, 12, 11, a_offset=1)
    )
    assert (bench_worker.admit(0, Cublas(True))[0].problems, driver.findings) == ([], [])


@on_one_version
@with_stand_in
def test_a_ceiling_that_skips_some_memory_is_caught(driver, monkeypatch):
    bench_worker, _ = staged(driver, monkeypatch, Gemm(), GemmShape(1, 1, 1))
    machine, peer = bench_worker.machine(), ceilings.ceilings(bench_worker.machine()).peers[0]
    for kind in ("copy", "read"):
        sweep = ceilings.Sweep(kind, chunks=3, readers=2)
        bench_worker.set_up(sweep, seed=0)
        for run, ok in ((sweep, True), (replace(sweep, chunks=2), False)):
            (variant,) = peer.variants(run, machine, 1)
            assert bench_worker.admit(0, variant.build(*variant.arguments))[0].ok == ok


@with_stand_in
def test_the_drivers_release_and_the_clock_are_recorded(driver, monkeypatch):
    nvml = need(importlib.util.find_spec("pynvml"), "nvidia-ml-py") and importlib.import_module("pynvml")
    monkeypatch.setattr(nvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(nvml, "nvmlSystemGetDriverVersion", lambda: "580.1")
    monkeypatch.setattr(nvml, "nvmlDeviceGetHandleByPciBusId", {"0000:00:00.0": "handle"}.get)
    monkeypatch.setattr(nvml, "nvmlDeviceGetClockInfo", lambda *asked: {("handle", nvml.NVML_CLOCK_SM): 1755}[asked])
    bench_worker, _ = staged(driver, monkeypatch, Gemm(), GemmShape(1, 1, 1))
    bench_worker.admit(0, Cublas(True))
    assert (bench_worker.machine().driver, bench_worker.time_in_turns([0], 1.0, 2)[1]) == ("CUDA 13.0, 580.1", 1755)


@with_stand_in
def test_contenders_take_turns_in_a_rotating_order(driver):
    order = []

    def work(name, ms, timed_only=False):
        driver.clock += ms
        order.append(name)

    with CudaDevice() as gpu, ExitStack() as cleanup:
        graphs = [
            cleanup.enter_context(
                captured(gpu, lambda _, job=job: driver.enqueue(int(gpu.stream), job), Rotation([{}] * 3, True))
            )
            for job in (partial(work, "a", 1.0), partial(work, "b", 2.0), partial(work, "c", 0.5))
        ]
        order.clear()
        samples = time_interleaved(gpu, graphs, total_ms=18 * 9.0, rounds=4)
    assert samples == [[1.0] * 4, [2.0] * 4, [0.5] * 4]
    assert "".join(order[::9]) == "abcc" + "bcca" + "ccab" + "abcc" + "bcca" + "ccab"


def test_bench_times_what_is_right_and_survives_what_is_not(library, tmp_path):
    tiles = {"32x32x32": None, "32x96x32": None, "64x96x32": "idle", "64x64x32": "crash", "64x128x32": "hang"}
    spec = "op: gemm\nname: a|b\nshape: {m: 40, n: 72, k: 24}\nepilogue: {alpha: 1.5}\n"
    spec += "kernel: {family: mma, tile: 32x32x32, warps: [1, 2], stages: 2, splits: 1, prefetch: false}\n"
    spec += f"tune: {{tile: {list(tiles)}}}"
    faults = {f"tile={tile}": fault for tile, fault in tiles.items() if fault}
    options = ["--seconds", 0.01, "--time-limit", 5, "--results", tmp_path, "--json"]
    done = run_module(library, "ptxgen", "bench", write_spec(tmp_path, spec), *options, faults=faults)
    report, folder = json.loads(done.stdout), tmp_path / "bench-Stand-in_H100"
    assert (done.returncode, report["ok"], report["gpu"]) == (1, False, "Stand-in H100")

    copy, read, record = read_records(folder / "records.jsonl", 1)
    assert report["ceilings"] == {
        each["workload"]: each["bytes"] / each["peers"]["ptxgen"]["time_ms"] / 1e6 for each in (copy, read)
    }
    ours, untuned, cublas, lt, triton = record["peers"].values()
    statuses = {"x".join(map(str, trial["settings"]["tile"])): trial["status"] for trial in ours["trials"]}
    assert statuses == dict(zip(tiles, ["verified", "verified", "wrong", "crashed", "hung"], strict=True))
    # The stand-in's time grows with the number of blocks.
    assert (ours["settings"]["tile"], ours["time_ms"]) == ([32, 96, 32], pytest.approx(0.07, rel=1e-4))
    assert (cublas["ratio"], lt["ratio"]) == pytest.approx((CUBLAS_MS / 0.07, LT_MS[2] / 0.07), rel=1e-4)
    assert (untuned["settings"]["tile"], untuned["ratio"]) == ([32, 32, 32], pytest.approx(0.11 / 0.07, rel=1e-4))
    assert cublas["untuned_ratio"] == pytest.approx(CUBLAS_MS / 0.11, rel=1e-4)
    assert report["suites"][0]["ratios"]["cuBLAS"]["untuned_mean"] == pytest.approx(CUBLAS_MS / 0.11, rel=1e-4)
    assert stored_choice(load_spec(tmp_path / "spec.yaml"), tmp_path).candidate.settings() == ours["settings"]
    assert [trial["status"] for trial in lt["trials"]] == ["verified", "verified", "wrong", "verified", "unavailable"]
    assert (triton["status"], "Triton: unavailable: the Triton kernel is a plain" in done.stderr) == (
        "unavailable",
        True,
    )

    rows = list(csv.DictReader((folder / "spec-a_b.csv").read_text().splitlines()))
    assert [(row["peer"], row["ratio"][:5]) for row in rows[2:]] == [
        ("cuBLAS", "1.714"),
        ("cuBLASLt", "1.028"),
        ("Triton", ""),
    ]
    table = (folder / "spec-a_b.md").read_text()
    assert all(text in table for text in ("measured on Stand-in H100 (CUDA 13.0)", "1.714x", "hung: it had not ended"))
    assert "cuBLASLt heuristic=1 f32_partials=false: wrong" in table.replace("\\", "")
    assert (folder / "spec-a_b.png").read_bytes().startswith(b"\x89PNG")


@on_one_version
@with_stand_in
def test_a_stored_winner_is_what_is_timed_and_one_that_fails_is_retracted(driver, monkeypatch, tmp_path):
    base = "op: gemm\nshape: {m: 40, n: 72, k: 24}\nkernel: {family: mma, warps: [1, 2], stages: 2, splits: 1}\n"
    bench_worker, _ = staged(driver, monkeypatch, Gemm(), GemmShape(1, 1, 1))
    # No search of two trials would find this tile, which is not among the cost model's favourites.
    tune_spec(
        load_spec(write_spec(tmp_path, base + "tune: {tile: [64x96x64]}", "mine.yaml")), bench_worker.gpu, tmp_path
    )
    spec = load_spec(write_spec(tmp_path, base + "tune: {tile: [32x32x32, 32x32x64, 32x64x32, 64x96x64]}"))
    worker = SimpleNamespace(call=lambda job, limit: bench_worker.gpu.make_current() or job(bench_worker), alive=True)
    (pool := ThreadPoolExecutor(1)).size = 1
    bench = Bench(worker, pool, tmp_path)
    suite = replace(suite_of_spec(spec, bench.machine), peers=[PTXGEN])

    def ours():
        (record,) = bench.measure([(suite, suite.workloads[0])], BenchOptions(2, 0.01))
        return record["peers"]["ptxgen"]

    assert (ours()["settings"]["tile"], len(ours()["trials"])) == ([64, 96, 64], 2)
    monkeypatch.setattr(BenchWorker, "admit", lambda *_: (Verdict(1.0, 0.0, [], "planted"), ""))
    assert ours()["status"] == "wrong"
    assert stored_choice(load_spec(tmp_path / "mine.yaml"), tmp_path).source is None


def test_one_setting_that_a_peer_refuses_does_not_cost_it_the_others():
    def call(job, limit):
        if isinstance(outcome := next(outcomes), Exception):
            raise outcome
        return outcome

    refusal, right = JobError("refused", "no algorithm", Unavailable), (Verdict(0.0, 0.0), "it")
    outcomes, built = iter([True, refusal, right, refusal]), Future()
    built.set_result(None)
    entries = [comparison.Entry(CUBLAS_LT, built) for _ in range(4)]
    admitted = comparison.Comparison(
        SimpleNamespace(call=call, alive=True), None, comparison.BenchOptions(), entries
    )._admit_all()
    assert (admitted, entries[3].facts) == ([entries[1]], {})


def test_a_library_that_is_missing_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PTXGEN_CUBLAS", str(tmp_path / "libcublas.so"))
    with pytest.raises(Unavailable, match=r"libcublas cannot be loaded; pip install nvidia-cublas \(.*No such file"):
        libraries._open("cublas")


def test_a_users_op_is_tuned_and_timed(library, tmp_path):
    spec = write_spec(tmp_path, "op: rmsnorm\nshape: {rows: 3, columns: 700}\ntune: {warps: [1, 2]}")
    options = ["--plugin", "examples/rmsnorm/rmsnorm.py", "--seconds", 0.01, "--results", tmp_path, "--json"]
    done = run_module(library, "ptxgen", "bench", spec, *options)
    ((record,),) = (suite["records"] for suite in json.loads(done.stdout)["suites"])
    assert (done.returncode, [each["status"] for each in record["peers"]["ptxgen"]["trials"]]) == (0, ["verified"] * 2)
    assert record["peers"]["untuned"]["settings"] == {"family": "block_per_row", "warps": 4}
