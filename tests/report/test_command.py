"""`ptxgen report`: its folders, its tables, and input that it cannot use."""

import json
import subprocess
import sys

import pytest
import yaml

from tests.report.records import csv_of, page_of, record, report, store
from tests.support import ROOT, ptxgen, write_spec

FILES = ["report.csv", "report.html", "report.md"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_real_tuning_is_reported_and_left_as_it_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PTXGEN_PTXAS", "none")
    spec = "op: gemm\nshape: {m: 32, n: 32, k: 64}\n"
    spec += "kernel: {family: mma, tile: [32, 32, 32], warps: [1, 1], stages: 2, splits: 1, band: 1}"
    assert ptxgen("tune", write_spec(tmp_path, spec), "--device", "emulator", "--budget", 1).exit_code == 0
    before, done = contents(tmp_path), ptxgen("report")
    assert done.exit_code == 0
    assert "Estimates for A100 80GB, not measured" in done.stdout
    assert before.items() <= contents(tmp_path).items()
    (shape,), (winner,) = report("results")["shapes"], tmp_path.glob("results/*/*/winner-*.yaml")
    assert shape["best"]["config"] == yaml.safe_load(winner.read_text())["kernel"]
    assert (shape["basis"], shape["trials"], shape["best"]["winner"]) == ("estimated", 1, True)
    assert 0 < shape["best"]["roofline_share"] < 1


@pytest.mark.parametrize(("folder", "shapes"), [("", 3), ("demo", 2), ("demo/estimated-sm_80", 1)])
def test_the_folder_may_be_the_whole_a_specs_or_a_gpus(tmp_path, folder, shapes):
    store(tmp_path, record())
    store(tmp_path, record(basis="estimated"), under="demo/estimated-sm_80")
    store(tmp_path, record(name="other"), under="other/measured-Test_GPU")
    (bench := tmp_path / "demo/bench-Test_GPU").mkdir()
    (bench / "records.jsonl").write_text('{"format": 9}\n')
    done = report(tmp_path / folder)
    assert (len(done["shapes"]), done["skipped"]) == (shapes, [])
    assert sorted(done["files"]) == [str(tmp_path / folder / name) for name in FILES]


def test_the_tables_have_every_figure(tmp_path):
    work = {"flops": 8e9, "bytes": 6e6, "floor_ms": 0.5, "registers": 96, "spill_bytes": 8, "shared": 49152}
    won = record(2, 2.0, spread=0.012, max_error=3e-4, stage="final", first_ms=2.5, confirmed=True, winner=True, **work)
    other = record(kernel={"family": "wgmma", "cluster": [2, 1]}, time_ms=4.0, stage="screened", same_code_as="x=1")
    store(tmp_path, record(3, 0.1, status="hung", cause="no end in 10 s"), other, won)
    (shape,) = report(tmp_path)["shapes"]
    assert (shape["trials"], shape["failures"], shape["best"]["winner"], shape["best"]["tflops"]) == (3, 1, True, 4.0)

    first, second, third = csv_of(tmp_path)
    expected = "format=1 basis=measured trial=3 best=winner time_ms=2 spread=0.012 tflops=4 gb_per_s=3 registers=96"
    expected += " roofline_share=0.25 spill_bytes=8 shared_bytes=49152 max_error=0.0003 first_ms=2.5 confirmed=true"
    assert dict(each.split("=") for each in expected.split()).items() <= first.items()
    assert (second["kernel.cluster"], second["kernel.tile"], first["kernel.tile"]) == ("2x1", "", "64x64x32")
    assert (third["status"], third["cause"], third["time_ms"], third["tflops"]) == ("hung", "no end in 10 s", "", "")

    text = (tmp_path / "report.md").read_text()
    assert "| 2.000 | 1.2% | 4.00 | 3.00 | 25% | 96 | 8 | 49,152 | 3.0e-04 | winner | finalist, first 2.500 ms;" in text
    assert "| timed briefly; same code as x=1 |" in text
    assert "Failures, with family=mma tile=64x64x32 stages=3." in text
    assert "| 1 | hung | no end in 10 s |" in text
    assert "only the fastest verified" not in text


def test_a_best_that_no_run_settled_is_not_called_the_winner(tmp_path):
    store(tmp_path, record())
    assert report(tmp_path)["shapes"][0]["best"]["winner"] is False
    assert csv_of(tmp_path)[0]["best"] == "fastest verified"
    assert "only the fastest verified one" in (tmp_path / "report.md").read_text()
    assert "only the fastest verified one" in page_of(tmp_path).text


@pytest.mark.parametrize(
    ("lines", "named", "message"),
    [
        (None, "nowhere", "there is no such folder; run 'ptxgen tune' first"),
        (None, "", "the folder holds no trials.jsonl"),
        ([], "", "there is no record here"),
        ([record()], "demo/measured-Test_GPU/trials.jsonl", "that is a file"),
        ([record(), record(format=2)], "", "trials.jsonl:2: the record has format 2, and this ptxgen reads up to 1"),
        ([b'{"format": 1, "ba'], "", "trials.jsonl:1: left out: it was cut off"),
    ],
)
def test_nothing_to_report(tmp_path, lines, named, message):
    if lines is not None:
        store(tmp_path, *lines)
    before, done = contents(tmp_path), ptxgen("report", tmp_path / named, "--json")
    assert (done.exit_code, json.loads(done.stdout)["ok"]) == (2, False)
    assert message in done.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        (json.dumps(record()).encode()[:90], "it was cut off"),
        (b"\xff\x00\xfe", "it was cut off, or is not JSON"),
        (b"[" * 100_000, "it was cut off, or is not JSON"),
        (record(time_ms=float("nan")), "it was cut off, or is not JSON"),
        (b"[1]", "it has no format number"),
        (record(format="1"), "it has no format number"),
        (record(gpu=None), "it has no gpu"),
        (record(cause=[]), "its cause is not text"),
        (record(time_ms="1"), "its time_ms is not a finite number"),
        (record(time_ms=-1), "its time_ms is not a finite number"),
        (record(flops=10**400), "its flops is not a finite number"),
        (record(time_ms=1e-320), "its time_ms is too small"),
        (record(winner="no"), "its winner is neither true nor false"),
        (record(basis="guessed"), "its basis is neither"),
        (record(status="fine"), "its status is none of verified,"),
        (record(spec=[]), "its spec is not a mapping"),
        (record(kernel=[1]), "its spec has no usable kernel"),
        (record(m="8"), "its shape has no usable m"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_line_is_named_and_costs_only_itself(tmp_path, line, fault):
    path = store(tmp_path, record(3), line, b"", record(4), line)
    done = report(tmp_path)
    assert done["shapes"][0]["trials"] == 2
    for reason, number in zip(done["skipped"], (2, 5), strict=True):
        assert reason.startswith(f"{path}:{number}: left out: {fault}")
    assert fault in page_of(tmp_path).text


def test_much_damage_makes_few_messages(tmp_path):
    store(tmp_path, record(), *[b"?"] * 50)
    skipped = report(tmp_path)["skipped"]
    assert len(skipped) == 6
    assert skipped[-1].endswith(": 45")


def test_a_file_of_a_newer_format_is_left_out_whole(tmp_path):
    store(tmp_path, record())
    store(tmp_path, record(name="new"), record(name="new", format=2), under="new/measured-Test_GPU")
    done = ptxgen("report", tmp_path)
    assert done.exit_code == 0
    assert "upgrade ptxgen" in done.stderr
    assert [row["spec"] for row in csv_of(tmp_path)] == ["demo"]


def test_an_earlier_report_is_replaced(tmp_path):
    store(tmp_path, record())
    report(tmp_path, "--out", out := tmp_path / "new/folder")
    first = contents(out)
    report(tmp_path, "--out", out)
    assert contents(out) == first
    store(tmp_path, record(2), record(3))
    report(tmp_path, "--out", out)
    assert len(csv_of(out)) == 2


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("kind", ["file", "folder", "link", "dangling link"])
def test_nothing_else_is_replaced(tmp_path, name, kind):
    records, path = store(tmp_path, record()), tmp_path / name
    makers = {"file": lambda: path.write_text("mine"), "folder": path.mkdir, "link": lambda: path.symlink_to(records)}
    makers.get(kind, lambda: path.symlink_to(tmp_path / "elsewhere"))()
    before, done = contents(tmp_path), ptxgen("report", tmp_path)
    assert done.exit_code == 2
    assert f"{name}{': cannot write it' if kind == 'folder' else ' already exists'}" in done.stderr
    assert contents(tmp_path) == before


def test_an_output_folder_that_cannot_be_made(tmp_path):
    done = ptxgen("report", tmp_path, "--out", store(tmp_path, record()))
    assert done.exit_code == 2
    assert "cannot write it" in done.stderr


@pytest.mark.parametrize(
    "text", ["</svg></style><script>x</script>", '" onload="x', "=1+1", "a|b\n# [c](d)", "../../out", "\x1b[2J\ud800"]
)
def test_what_a_record_says_stays_text(tmp_path, text):
    def reported(word, folder):
        named = {"name": word, "gpu": word, "driver": word}
        lines = [record(kernel={"family": word, word: each}, same_code_as=word, **named) for each in (word, 1)]
        store(folder, *lines, record(status="wrong", cause=word, **named))
        done = ptxgen("report", folder, "--out", folder / "out")
        assert done.exit_code == 0
        assert "\x1b" not in done.stdout
        lines = (folder / "out/report.md").read_text(encoding="utf-8").splitlines()
        bare = [line.replace("\\\\", "").replace("\\|", "").replace("\\<", "").replace("\\[", "") for line in lines]
        elements = [(node.tag, list(node.attributes)) for node in page_of(folder / "out").all()]
        return elements, [(line.startswith("#"), *map(line.count, "|<[")) for line in bare]

    assert reported(text, tmp_path / "a") == reported("plain", tmp_path / "b")
    assert sorted(path.name for path in contents(tmp_path)) == sorted([*FILES, "trials.jsonl"] * 2)
    rows = csv_of(tmp_path / "a/out")
    assert len(rows) == 3
    assert not any(cell.startswith("=") for row in rows for cell in (*row, *row.values()))
    if text.isprintable():
        assert rows[2]["cause"].lstrip("'") == rows[2]["spec"].lstrip("'") == text
        assert page_of(tmp_path / "a/out").all("h2")[0].text == f"Measured on {text}"


def test_no_plotting_library_is_needed(tmp_path):
    store(tmp_path, record())
    program = "import sys; sys.modules['matplotlib'] = None; from ptxgen.cli import main; main()"
    subprocess.run([sys.executable, "-c", program, "report", tmp_path], cwd=ROOT, check=True, capture_output=True)
    assert page_of(tmp_path).all("svg")
