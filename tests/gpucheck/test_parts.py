import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpucheck import kit, run, speed
from gpucheck.archive import Archive
from gpucheck.options import Options
from ptxgen.bench import SUITES
from ptxgen.errors import InputError


@pytest.fixture
def pip(monkeypatch):
    """Downloads a wheel of a package that is installed, and one of a package that is not."""
    state, real = SimpleNamespace(status=0, commands=[]), subprocess.run

    def download(command, **options):
        if "pip" not in command:
            return real(command, **options)
        (folder := Path(next(each for each in command if each.startswith("--dest="))[7:])).mkdir(
            parents=True, exist_ok=True
        )
        for name in ("numpy", "not_installed"):
            with zipfile.ZipFile(folder / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
                wheel.writestr(f"{name}.py", "")
        state.commands.append(command)
        return subprocess.CompletedProcess(command, state.status, "", "no such package")

    monkeypatch.setattr(subprocess, "run", download)
    return state


def test_a_kit_supplies_only_what_is_missing_and_survives_a_failed_update(pip, monkeypatch, tmp_path):
    folder, site = tmp_path / "kit", tmp_path / "site"
    (tmp_path / "corpus" / "one").mkdir(parents=True)
    (tmp_path / "q4k").mkdir()
    (tmp_path / "q4k" / "sample.gguf").write_bytes(b"GGUF")
    assert "2 wheels and the corpus" in kit.prepare(folder, tmp_path, "3.12", "x86_64", ["ml-dtypes"])
    assert {"--python-version=3.12", "jsonschema>=4.18", "pytest", "ml-dtypes"} <= set(pip.commands[-1])
    assert (folder / "q4k" / "sample.gguf").read_bytes() == b"GGUF"
    assert any({"--no-deps", "gguf>=0.19"} <= set(command) for command in pip.commands)
    pip.status = 1
    with pytest.raises(InputError, match="no such package"):
        kit.prepare(folder, None, "3.12", "x86_64", [])
    with pytest.raises(InputError, match="neither empty nor a kit"):
        kit.prepare(tmp_path, None, "3.12", "x86_64", [])

    (folder / "kit.json").write_text(json.dumps({"format": 1, "commit": "abc", "source": "of other code"}))
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(sys, "path", list(sys.path))
    kit.activate(folder, site)
    assert ([path.name for path in site.iterdir()], sys.path[-1]) == (["not_installed.py"], str(site))
    assert (Path(os.environ["PTXGEN_TEST_DATA"], "corpus", "one").is_dir(), os.environ["PTXGEN_COMMIT"]) == (
        True,
        "abc-modified",
    )


def test_an_archive_that_cannot_be_resumed_is_left_alone(monkeypatch, tmp_path):
    whole, path = Archive({"gpu": "any"}).to_bytes(), tmp_path / "gpu-check.zip"
    monkeypatch.setattr("gpucheck.archive.ARCHIVE_FORMAT", 0)
    for content, resume, cause in [
        (whole[:-30], None, "not a whole archive"),
        (whole, None, "up to format 0"),
        (whole, tmp_path / "other.zip", "would be overwritten"),
    ]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=cause):
            run.run(Options(tmp_path, resume=resume), 0.0)
        assert path.read_bytes() == content


def test_no_step_can_take_anothers_time_and_what_is_left_goes_round_again(monkeypatch):
    clock, turns = SimpleNamespace(now=0.0), []
    monkeypatch.setattr("time.monotonic", lambda: clock.now)
    monkeypatch.setattr(run.Session, "save", lambda self: None)

    def step(tasks, session):
        started = clock.now
        for name in session.pending(map(str, range(tasks))):
            if session.has_time:
                clock.now += 1
                session.record(name, "passed")
        turns.append((session.step, clock.now - started))

    actions = {"smoke": lambda session: 1 / 0, "tests": lambda s: step(5000, s), "bench": lambda s: step(10, s)}
    monkeypatch.setattr(run, "_ACTIONS", actions)
    monkeypatch.setattr(run, "STEPS", {"smoke": 1, "tests": 1, "bench": 3})
    session = run.Session(Options(), Archive({}), None, None, None, [])
    run._run_steps(session, end=100.0)
    assert turns == [("tests", 25), ("bench", 10), ("tests", 65)]
    assert "ZeroDivisionError" in session.archive.of_step("smoke")[0]["cause"]


@pytest.mark.parametrize(("skinny", "axes"), [("hung", {"family": ["mma"]}), ("failed", {})])
def test_a_family_is_left_untimed_only_if_its_every_kernel_hung(monkeypatch, skinny, axes):
    monkeypatch.setattr(run.Session, "save", lambda self: None)
    session = run.Session(Options(), Archive({}), None, None, None, [], step="smoke")
    statuses = {"mma large": "passed", "wgmma large": "hung", "wgmma skinny": skinny, "wgmma fp8": "skipped"}
    statuses["naive large"] = "hung"
    for name, status in statuses.items():
        session.record(name, status)
    assert speed._without_hanging(SUITES["dense"].workloads[0], session).axes == axes
