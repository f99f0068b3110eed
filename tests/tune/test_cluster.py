"""A real Ray instance on loopback, with emulator workers."""

import importlib.util
import os
import signal
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from ptxgen.ptx.targets import DEFAULT_TARGET
from ptxgen.spec import load_spec
from ptxgen.tune import Fleet, tune_spec
from tests.support import SMALL_SPEC, need, ptxgen, write_spec


def tune_and_kill_a_worker(folder):
    """In a process of its own, since Ray takes over the one that it runs in."""
    spec = load_spec(write_spec(folder, SMALL_SPEC + "tune: {stages: [1, 2, 3, 4], prefetch: [on, off]}"))
    with Fleet("emulator", ray="local") as fleet:
        import ray

        def pids():
            return {each["Pid"] for each in ray._private.state.actors().values() if each["State"] == "ALIVE"}

        def progress(doing, done, total):
            if done == 1 and not killed:
                killed.append(min(pids()))
                os.kill(killed[0], signal.SIGKILL)

        (pool, _), killed = fleet.pick(DEFAULT_TARGET), []
        first = pids()
        tuning = tune_spec(spec, pool, folder / "r", progress=progress)
        hosts = {node["NodeManagerAddress"] for node in ray.nodes()}
        return (
            tuning.ok,
            [trial.status for trial in tuning.standings[0].trials],
            first - pids() == set(killed),
            len(pids() - first),
            hosts,
        )


def test_a_worker_that_is_killed_mid_run_is_replaced_and_no_candidate_is_blamed(tmp_path, monkeypatch):
    need(importlib.util.find_spec("ray"), "Ray")
    monkeypatch.setenv("HOME", str(tmp_path))  # Ray keeps a token there
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 2}')
    process = get_context("spawn")
    with ProcessPoolExecutor(1, process) as pool:
        outcome = pool.submit(tune_and_kill_a_worker, tmp_path).result(timeout=600)
    assert outcome == (True, ["verified"] * 8, True, 1, {"127.0.0.1"})


def test_without_ray_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    result = ptxgen("tune", write_spec(tmp_path, SMALL_SPEC), "--ray", "somewhere:6379", "--results", tmp_path / "r")
    assert (result.exit_code, "pip install 'ray>=" in result.stderr) == (2, True)
