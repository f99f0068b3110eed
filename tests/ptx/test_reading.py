"""PTX files as NVRTC, editors and cuobjdump leave them, and the limits of `lint` and `run`."""

import json

import numpy as np
import pytest

from ptxgen.emulator import Emulator
from ptxgen.ptx.lint import Source, choose_rules, lint
from ptxgen.verify.launchfile import load_launch_file
from tests.support import ptxgen


def module(entry, value, target="sm_80", more=""):
    return f"""\
// a comment; with a semicolon
.version 8.0
.target {target}
.address_size 64
.visible .entry {entry}(.param .u64 out)
{{
.reg .b64 %rd<2>;
ld.param.u64 %rd1, [out];
{more}
st.global.u32 [%rd1], {value};
ret;
}}
"""


def section(kind, code="", arch="sm_80"):
    facts = f"arch = {arch}\ncode version = [8,0]\nhost = linux\ncompile_size = 64bit\ncompressed\nidentifier = ./k.cu"
    return f"\nFatbin {kind} code:\n================\n{facts}\n\n\n{code}\n"


def dump(more=""):
    return (
        f"\nmember lib.a:a.o:\n{section('elf')}{section('ptx', module('both', 80))}"
        + section("ptx", module("both", 90, "sm_90"), "sm_90")
        + f"\nmember lib.a:b.o:\n{section('ptx', '.version 8.0 .target sm_80 .address_size 64')}"
        + section("ptx", module("last", 7, more=more))
        + section("elf", "\tcode for sm_80\n\t.target sm_80\n/*0000*/ EXIT ;")
    )


def launch(folder, ptx, keys="", grid=1, block=1):
    (folder / "k.ptx").write_bytes(ptx if isinstance(ptx, bytes) else ptx.encode())
    buffers = "buffers: {out: {dtype: u32, shape: [1]}}\nargs: [{buffer: out}]"
    (folder / "l.yaml").write_text(f"ptx: k.ptx\ngrid: {grid}\nblock: {block}\n{buffers}\n{keys}")
    return folder / "l.yaml"


def run(folder, *arguments, **sizes):
    result = ptxgen("run", launch(folder, *arguments, **sizes), "--device", "emulator", "--out", folder, "--json")
    return json.loads(result.stdout)


def line_of(text, piece):
    return text[: text.index(piece)].count("\n") + 1


ONE = module("k", 5)
SAVED = {
    "NUL": (ONE + "\0").encode(),
    "NUL and a newline": (ONE + "\0\n").encode(),
    "NULs and CRLF": (ONE + "\0\0\n").replace("\n", "\r\n").encode(),
    "UTF-16": (ONE + "\0\n").encode("utf-16"),
    "CR": ONE.replace("\n", "\r").encode(),
    "cuobjdump": section("ptx", ONE).encode(),
    "cuobjdump in PowerShell": section("ptx", ONE).replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_it_was_saved_runs_and_lints(tmp_path, name):
    assert run(tmp_path, SAVED[name])["ok"]
    assert np.load(tmp_path / "out.npy") == [5]
    assert ptxgen("lint", tmp_path / "k.ptx").exit_code == 0


@pytest.mark.parametrize(("keys", "value"), [("entry: last", 7), ("module: 1", 80), ("entry: both\nmodule: 2", 90)])
def test_the_module_is_chosen_by_its_entry_or_its_number(tmp_path, keys, value):
    assert run(tmp_path, dump(), keys)["ok"]
    assert np.load(tmp_path / "out.npy") == [value]


@pytest.mark.parametrize(
    ("ptx", "keys", "message"),
    [
        (dump(), "entry: both", "set 'module' to one of 1 (sm_80, line 26), 2 (sm_90, line 50)"),
        (dump(), "entry: lats", "none of its 4 modules has an entry 'lats'; did you mean 'last'?"),
        (dump(), "module: 5", "there is no module 5; the file has 4"),
        (section("elf"), "", "has only machine code"),
        (ONE + "\0" + ONE, "", "this is a binary file"),
    ],
    ids=range(5),
)
def test_no_module_is_guessed(tmp_path, ptx, keys, message):
    assert message in run(tmp_path, ptx, keys)["error"]


@pytest.mark.parametrize(
    ("fault", "rule"),
    [
        ("mov.u32 %r9, 1;", "undeclared-register"),
        ("mov.u32 ,;", "syntax"),
        ("add.bogus.u64 %rd0, %rd1, 1;", "ptxas-error"),
    ],
)
def test_lint_gives_the_lines_of_the_users_file(tmp_path, ptxas, fault, rule):
    launch(tmp_path, dump(fault))
    report = json.loads(ptxgen("lint", tmp_path / "k.ptx", "--json").stdout)
    assert {(each["line"], each["rule"]) for each in report["findings"]} == {(line_of(dump(fault), fault), rule)}
    assert report["files"] == 1


def test_run_gives_the_lines_of_the_users_file(tmp_path):
    text = dump(fault := "st.global.u32 [%rd1+4], 0;")
    (finding,) = run(tmp_path, text, "entry: last")["findings"]
    assert (finding["kind"], finding["line"]) == ("out-of-bounds", line_of(text, fault))


def test_lint_limits_the_statements_of_each_module(tmp_path, monkeypatch):
    monkeypatch.setattr("ptxgen.ptx.lint.run.MAX_STATEMENTS", 4)
    launch(tmp_path, dump())
    assert ptxgen("lint", tmp_path / "k.ptx", "--select", "syntax").exit_code == 0
    launch(tmp_path, dump("ret;"))
    result = ptxgen("lint", tmp_path / "k.ptx")
    assert (result.exit_code, "more statements than the limit of 4" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("keys", "grid", "message"),
    [("", 2**21 + 1, "at most 2,097,152 blocks"), ("cluster: 2", 2**22, "at most 2,147,483,648 threads")],
)
def test_a_launch_past_the_limits_is_refused(tmp_path, keys, grid, message):
    assert message in run(tmp_path, module("k", 5, "sm_90"), keys, grid=grid, block=1024)["error"]


def test_a_file_that_no_rule_could_check_does_not_pass(tmp_path, monkeypatch):
    monkeypatch.setattr("ptxgen.ptx.lint.model.assembly.find_tool", lambda name: None)
    launch(tmp_path, ONE)
    result = ptxgen("lint", tmp_path / "k.ptx", "--select", "register-spill")
    assert (result.exit_code, "none of the chosen rules can run: ptxas was not found" in result.stderr) == (2, True)


def test_both_tell_their_progress(tmp_path):
    told = []
    loaded = load_launch_file(launch(tmp_path, dump(), "entry: last", grid=10, block=1024))
    loaded.run(Emulator(progress=lambda *step: told.append(step)))
    assert told == [("blocks of last", done, 10) for done in (0, 4, 8)]
    lint([Source(tmp_path / "k.ptx")], choose_rules(["syntax"]), progress=lambda *step: told.append(step))
    assert ("parsing k.ptx, module 4 of 4", 0, 0) in told
