"""What the calls keep in memory and on disk, and the winners that they find."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml

import ptxgen
from ptxgen.api import disk, dispatch, kernels
from ptxgen.api.prepare import _alike
from ptxgen.builder import Builder
from ptxgen.ops.gemm.op import Gemm, GemmShape
from ptxgen.ptx.targets import target_for
from ptxgen.spec.emit import full_spec
from ptxgen.spec.winners import winner_name
from tests.api.support import assert_close, blocks, dequantized, product, routed, values
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("fresh")
A, B = values(33, 40), values(40, 24)


@pytest.fixture
def generated(monkeypatch):
    """The names of the kernels that are generated from here on."""
    names, begin = [], Builder.__init__
    monkeypatch.setattr(Builder, "__init__", lambda b, name, *a, **k: (names.append(name), begin(b, name, *a, **k))[1])
    return names


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PTXGEN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def multiply(a=A, b=B, **how):
    assert_close(ptxgen.matmul(a, b, device="emulator", **how), product(a, b))


def test_a_repeat_prepares_nothing_and_another_size_generates_nothing(generated, monkeypatch):
    multiply(kernel={"tile": [32, 32, 32], "warps": [1, 2], "stages": 2, "splits": 1})
    multiply(values(70, 80), values(80, 8), kernel={"tile": [32, 32, 32], "warps": [1, 2], "stages": 2, "splits": 1})
    assert generated == ["gemm_mma"]
    multiply()
    monkeypatch.setattr(dispatch, "prepare", None)
    multiply(values(33, 40, seed=5), values(40, 24, seed=6))


def test_a_new_process_generates_nothing(folder, generated):
    script = (
        "import ptxgen, numpy; ptxgen.matmul(numpy.ones((33, 40), 'f2'), numpy.ones((40, 24), 'f2'), device='emulator')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
    multiply()
    assert generated == []


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: data.replace(b"add", b"sub"), lambda _: b""]
)
def test_a_damaged_entry_is_made_again(folder, generated, damage):
    multiply()
    for entry in folder.glob("*/*"):
        entry.write_bytes(damage(entry.read_bytes()))
    for _ in range(2):
        ptxgen.clear_cache()
        multiply()
    assert generated == ["gemm_mma"] * 2


def test_another_release_does_not_take_this_ones_kernels(folder, generated, monkeypatch):
    multiply()
    ptxgen.clear_cache()
    monkeypatch.setattr(kernels, "source_hash", lambda: "another")
    multiply()
    assert generated == ["gemm_mma"] * 2


def test_a_cache_that_cannot_be_written_costs_only_a_note(folder, caplog):
    folder.write_text("a file is in the way")
    with caplog.at_level("INFO", "ptxgen"):
        multiply()
    assert caplog.text.count("cannot be written") == 1


def test_the_signatures_that_are_kept_are_bounded(monkeypatch):
    monkeypatch.setattr(dispatch, "_MOST_SIGNATURES", 2)
    for m in (1, 2, 3, 1):
        multiply(A[:m])
    assert len(dispatch._repeats) == 2


def store(results, place="measured-A100", **keys):
    spec = ptxgen.load_spec({"op": "gemm", "target": "sm_80", "kernel": {"family": "mma", "tile": "96x32x32"}} | keys)
    (folder := results / "tuned" / place).mkdir(parents=True, exist_ok=True)
    (folder / winner_name(spec.shapes[0])).write_text(yaml.safe_dump(full_spec("tuned", spec.choose(), spec.shapes)))


@pytest.mark.parametrize(
    ("keys", "a", "b", "options", "used"),
    [
        ({}, A, B, {}, True),
        ({}, A[:32], B, {}, False),
        ({}, A, B.T.copy().T, {}, False),
        ({"layout": "nt"}, A, B.T.copy().T, {}, True),
        ({}, A.reshape(3, 11, 40), B, {}, True),
        ({"shape": {"m": 11, "n": 24, "k": 40, "batch": 3, "broadcast_b": True}}, A.reshape(3, 11, 40), B, {}, True),
        ({"shape": {"m": 33, "n": 24, "k": 40, "lda": 40}}, A, B, {}, True),
        ({"shape": {"m": 33, "n": 24, "k": 40, "a_offset": 1}}, A, B, {}, False),
        ({"epilogue": {"alpha": 2}}, A, B, {}, True),
        ({"epilogue": {"activation": "relu"}}, A, B, {}, False),
        ({}, A, B, {"kernel": {"tile": "64x64x32"}}, False),
        ({}, A, B, {"target": "sm_86"}, False),
    ],
)
def test_a_stored_winner_serves_its_own_problem(tmp_path, caplog, keys, a, b, options, used):
    store(tmp_path, **{"shape": {"m": 33, "n": 24, "k": 40}} | keys)
    with caplog.at_level("INFO", "ptxgen"):
        multiply(a, b, results=tmp_path, **options)
    assert ("tile=96x32x32" in caplog.text, "using the stored winner" in caplog.text) == (used, used)
    assert ("has no winner" in caplog.text) != used


def test_the_other_ops_find_their_winners_whatever_data_they_were_tuned_on(tmp_path, caplog, monkeypatch):
    store(tmp_path, op="grouped_gemm", shape={"m": 33, "n": 24, "k": 40, "experts": 2, "routing": "skewed"})
    store(tmp_path, op="q4k_gemv", shape={"n": 8, "k": 256}, kernel={"tile": [1, 24, 256]})
    monkeypatch.setenv("PTXGEN_RESULTS", str(tmp_path))
    b, ids, w, x = values(2, 24, 40), values(33).view("u2") % 2, blocks(8, 256), values(256, dtype="f4")
    with caplog.at_level("INFO", "ptxgen"):
        assert_close(ptxgen.grouped_matmul(A, b, ids, device="emulator"), routed(A, b, ids), more=0.001)
        assert_close(ptxgen.q4k_matvec(w, x, device="emulator"), dequantized(w, x))
    assert ("tile=96x32x32" in caplog.text, "tile=1x24x256" in caplog.text) == (True, True)


def test_a_program_with_no_logging_is_told_of_a_winner_once(tmp_path):
    store(tmp_path, shape={"m": 33, "n": 24, "k": 40})
    script = f"""
import sys, ptxgen, numpy
a, b = numpy.ones((33, 40), 'f2'), numpy.ones((40, 24), 'f2')
for alpha in (1, 1, 2):
    ptxgen.matmul(a, b, alpha=alpha, device='emulator', results={str(tmp_path)!r})
assert 'torch' not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True, capture_output=True, text=True)
    assert (done.stdout, done.stderr.count("ptxgen: using the stored winner")) == ("", 1)


def test_the_cache_keeps_what_was_used_last_within_its_limit_and_deletes_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("PTXGEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PTXGEN_CACHE_MIB", "1")
    (folder := tmp_path / "format-1").mkdir()
    (folder / "notes.txt").write_text("mine")
    made = []
    for key in (each for number in range(1, 40) for each in (0, number)):
        for path in folder.iterdir():  # a second passes
            os.utime(path, ns=(0, path.stat().st_mtime_ns - 10**9))
        disk.remembered((key,), lambda key=key: made.append(key) or bytes(60_000))
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 1 << 20
    assert (made, (folder / "notes.txt").read_text(), len(list(folder.iterdir())) > 12) == ([*range(40)], "mine", True)


def test_a_gpu_with_a_target_of_its_own_still_finds_a_winner_for_an_older_one(tmp_path):
    store(tmp_path, "measured-B300", shape={"m": 33, "n": 24, "k": 40}, target="sm_100")
    problem = SimpleNamespace(op=Gemm().suited_to([shape := GemmShape(33, 24, 40)]), shape=shape)
    _, candidate = kernels.pick([problem], None, [target_for((10, 3)), *_alike((10, 3))], tmp_path, "B300")
    assert (candidate.target.name, candidate.config.tile, _alike((9, 0))) == ("sm_100", (96, 32, 32), [])
