"""Every command replaces only an empty file or its own earlier output."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from ptxgen.common.output import opens_with, write_files
from ptxgen.errors import InputError
from tests.support import ROOT, ptxgen, write_spec

SPEC = "op: gemm\nname: gemm\nshape: {m: 8, n: 8, k: 8}\nkernel: {family: naive}\n"
TUNED = "results/gemm/estimated-sm_80/"
CASE = "cases/gemm-01-8x8x8/"
COMMANDS = {
    "emit s.yaml -o out/k.ptx": ["out/k.ptx", "out/k.manifest.json"],
    "export s.yaml --out .": ["gemm.h", "gemm.c"],
    "inspect s.yaml -o t.md": ["t.md"],
    "schema -o s.json": ["s.json"],
    "init new.yaml": ["new.yaml"],
    "verify s.yaml --device emulator --save cases": [CASE + name for name in ("kernel.ptx", "launch.yaml", "a.npy")],
    "run launch.yaml --device emulator --out out": ["out/x.npy", "out/y.npy"],
    "tune s.yaml --device emulator --budget 1": [
        TUNED + name for name in ("table.md", "table.csv", "winner-8x8x8.yaml")
    ],
    "report stored --out .": ["report.md", "report.html", "report.csv"],
}
PTX = """.version 7.0\n.target sm_80\n.address_size 64
.entry copy(.param .u64 x, .param .u64 y) { .reg .b64 %p<2>; .reg .b32 %v;
ld.param.u64 %p0, [x]; ld.param.u64 %p1, [y]; ld.global.b32 %v, [%p0]; st.global.b32 [%p1], %v; ret; }
"""
LAUNCH = """ptx: copy.ptx\nentry: copy\ngrid: 1\nblock: 1\nargs: [{buffer: x}, {buffer: y}]
buffers: {x: {file: x.npy}, y: {dtype: f32, shape: [1]}}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PTXGEN_PTXAS", "none")
    for name, text in {"s.yaml": SPEC, "copy.ptx": PTX, "launch.yaml": LAUNCH}.items():
        write_spec(tmp_path, text, name)
    np.save("x.npy", np.float32([3]))
    shutil.copytree(ROOT / "tests/stored/format-2", "stored")


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.split()[0])
def test_a_users_file_is_refused_by_name_and_nothing_changes_until_it_is_forced(command):
    for path in map(Path, COMMANDS[command]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("// written by hand\n")
        before, result = everything(), ptxgen(*command.split())
        assert (result.exit_code, str(path) in result.stderr, "--force" in result.stderr) == (2, True, True)
        assert everything() == before
        path.write_text("")
    path.write_text("// written by hand\n")
    assert ptxgen(*command.split(), "--force").exit_code == 0
    assert all(Path(name).stat().st_size > 100 for name in COMMANDS[command])


@pytest.mark.parametrize("command", [each for each in COMMANDS if "init" not in each], ids=lambda each: each.split()[0])
def test_its_own_earlier_output_is_replaced_even_from_a_checkout_with_other_line_ends(command):
    assert ptxgen(*command.split()).exit_code == 0
    for path in map(Path, COMMANDS[command]):
        old = path.read_bytes()
        path.write_bytes(old + b"stale" if path.suffix == ".npy" else old.replace(b"\n", b"\r\n") + b"#stale")
    assert ptxgen(*command.split()).exit_code == 0
    assert not any(Path(name).read_bytes().endswith(b"stale") for name in COMMANDS[command])


@pytest.mark.parametrize("command", ["inspect s.yaml -o", "schema -o", "emit s.yaml -o"])
def test_one_commands_output_is_not_anothers_to_replace(command):
    assert ptxgen("export", "s.yaml", "--out", ".").exit_code == 0
    before = everything()
    assert [ptxgen(*command.split(), name).exit_code for name in ("gemm.c", "launch.yaml", "s.yaml")] == [2] * 3
    assert everything() == before


@pytest.mark.parametrize("version", ["format-1", "format-2"])
def test_a_released_kernel_and_winner_are_replaced(version):
    shutil.copytree(ROOT / "tests/stored" / version, "old")
    Path(TUNED).mkdir(parents=True)
    shutil.copy("old/winner.yaml", TUNED + "winner-8x8x8.yaml")
    assert ptxgen("emit", "s.yaml", "-o", "old/kernel.ptx").exit_code == 0
    assert ptxgen("tune", "s.yaml", "--device", "emulator", "--budget", 1).exit_code == 0


@pytest.mark.parametrize(("saved", "status"), [({"x": 3, "y": 9}, 0), ({"y": 9}, 2), ({"x": 9, "y": 9}, 2)])
def test_arrays_with_no_mark_are_a_released_runs_only_if_the_input_is_among_them(saved, status):
    Path("out").mkdir()
    for name, value in saved.items():
        np.save(f"out/{name}.npy", np.float32([value]))
    assert ptxgen("run", "launch.yaml", "--device", "emulator", "--out", "out").exit_code == status
    assert np.load("out/y.npy").tolist() == [9 if status else 3]


def test_threads_that_write_into_one_folder_keep_their_own_contents():
    def write(number):
        for _ in range(100):
            files = {Path(f"{number}.{suffix}"): f"{number}{suffix}" * 999 for suffix in "ch"}
            write_files(files, opens_with(r"\d"))
            assert {path: path.read_text() for path in files} == files

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(4)))
    assert list(Path().glob(".ptxgen*")) == []


def test_two_outputs_that_are_one_file_are_refused():
    Path("a").symlink_to("b")
    with pytest.raises(InputError, match="link to another"):
        write_files({Path("a"): "1", Path("b"): "2"}, opens_with(), force=True)
    assert not Path("b").exists()
