"""Faults, duplicates and resuming, on the emulator. tests/cuda/test_tuning.py has what needs a GPU or processes."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from ptxgen.common.journal import append_record, read_records
from ptxgen.emulator import Emulator
from ptxgen.tune.runners import Checker
from tests.support import SMALL_SPEC, write_spec
from tests.tune.planting import in_tile, pool_with, tuned

SPEC = SMALL_SPEC + "tune: {tile: [32x32x32, 32x64x32]}\n"
FIRST, SECOND = (32, 32, 32), (32, 64, 32)  # as the cost model ranks them
RECORDS = "r/spec/estimated-sm_80/trials.jsonl"


@pytest.fixture(autouse=True)
def only_the_fastest_is_confirmed(monkeypatch):
    monkeypatch.setattr("ptxgen.tune.search._CONFIRMED_ESTIMATES", 1)


def pool(*change):
    return pool_with(Checker(Emulator(budget=100_000)), *change)


@pytest.mark.parametrize(
    ("old", "new", "status", "cause"),
    [
        ("0f00000000", "0f3F800000", "wrong", "should be"),
        ("bar.sync 0;", "", "wrong", "race"),
        ("%ctaid.y", "%ctaid.z", "wrong", "batch=3"),  # only the edge cases show it
        ("// Main loop", "trap; //", "crashed", "trap"),
        ("// Main loop", "$spin: bra $spin; //", "hung", "endless"),
        ("// Main loop", "ret (; //", "refused", "ptxas"),
    ],
)
def test_a_faulty_favourite_is_recorded_never_wins_and_is_tried_again_unless_wrong(
    ptxas, tmp_path, old, new, status, cause
):
    tuning, trials = tuned(tmp_path, SPEC, pool(in_tile(FIRST, old, new)))
    assert (tuning.ok, tuning.standings[0].winner) == (True, trials[SECOND])
    assert (trials[FIRST].status, trials[FIRST].time_ms, cause in trials[FIRST].cause) == (status, None, True)
    again = pool(in_tile(FIRST, old, new))
    assert (tuned(tmp_path, SPEC, again)[1], again.tried) == (trials, [trials[FIRST].candidate] * (status != "wrong"))


def test_a_generator_that_raises_costs_only_its_candidate(tmp_path):
    def change(candidate, ptx):
        return ptx if candidate.config.tile == SECOND else 1 / 0

    tuning, trials = tuned(tmp_path, SPEC, pool(change))
    assert (tuning.ok, trials[FIRST].status, "ZeroDivisionError" in trials[FIRST].cause) == (True, "refused", True)


def test_a_run_with_no_right_candidate_fails_and_loses_nothing(tmp_path):
    tuned(tmp_path, SPEC, pool())
    before = {path: path.read_bytes() for path in (tmp_path / RECORDS).parent.iterdir()}
    tuning, _ = tuned(tmp_path, SPEC, pool(lambda _, ptx: ptx.replace("bar.sync 0;", "")))
    assert (tuning.ok, [path.name for path in tuning.files]) == (False, ["trials.jsonl", "failed.md", "failed.csv"])
    now = {path: path.with_name(path.name.replace("winner", "failed-winner")) for path in before}
    assert all(now[path].read_bytes().startswith(content) for path, content in before.items())


def test_identical_code_runs_once_and_shares_its_fate(tmp_path):
    # With aligned operands there is nothing to repack.
    text = SMALL_SPEC + "tune: {repack: [on, off]}\n"
    for change, ok in ((lambda _, ptx: ptx, True), (lambda _, ptx: ptx.replace("%ctaid.y", "%ctaid.z"), False)):
        tuning, _ = tuned(tmp_path, text, once := pool(change))
        first, twin = tuning.standings[0].trials
        assert (len(once.tried), twin.same_code_as, tuning.ok) == (1, str(first.candidate), ok)
        assert (twin.status, twin.time_ms) == (first.status, first.time_ms)


def test_a_twin_wins_a_search_that_leaves_out_the_one_that_was_run(tmp_path):
    twin = tuned(tmp_path, SMALL_SPEC + "tune: {repack: [on, off]}\n", pool())[0].standings[0].trials[1]
    tuning, _ = tuned(tmp_path, SMALL_SPEC + f"tune: {{repack: [{twin.candidate.config.repack}]}}", pool())
    assert tuning.standings[0].winner.candidate == twin.candidate


@pytest.mark.parametrize(
    "script",
    ["echo 'ptxas fatal   : Internal error: writing file' >&2; exit 255", "kill -9 $$"],
    ids=["disk", "killed"],
)
def test_a_failure_of_the_machine_stops_the_run_and_is_not_stored(tmp_path, monkeypatch, script):
    (tool := write_spec(tmp_path, f'#!/bin/sh\n[ "$1" = --version ] && exit\n{script}\n', "ptxas")).chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setenv("PTXGEN_PTXAS", str(tool))
        tuning, trials = tuned(tmp_path, SPEC, pool())
    assert (tuning.ok, "memory" in tuning.stopped, trials, (tmp_path / RECORDS).exists()) == (False, True, {}, False)
    assert tuned(tmp_path, SPEC, pool())[0].standings[0].winner.candidate.config.tile == FIRST


def test_resuming_generates_nothing_unless_ptxgen_has_changed(tmp_path):
    def builds(source):
        (each := pool()).source = source
        tuning, _ = tuned(tmp_path, SPEC, each)
        return tuning.standings[0].resumed, len(each._builds)

    assert [builds(source) for source in "aabb"] == [(0, 2), (2, 0), (2, 2), (2, 0)]


def test_a_larger_budget_adds_to_what_is_stored_and_fresh_ignores_it(tmp_path):
    tried = []
    for options in ({"budget": 1}, {"budget": 2}, {"budget": 2}, {"budget": 1, "fresh": True}):
        tuned(tmp_path, SPEC, each := pool(), **options)
        tried.append([candidate.config.tile for candidate in each.tried])
    assert tried == [[FIRST], [SECOND], [], [FIRST]]


@pytest.mark.parametrize("change", ["code", "problem", "driver", "gpu", "assembler", "launch_hash", "time_ms", "stage"])
def test_a_stored_result_is_not_served_once_anything_it_rests_on_has_changed(tmp_path, change):
    tuned(tmp_path, SPEC, pool(), budget=1)
    records = [record | {change: "other"} for record in read_records(tmp_path / RECORDS, 1)]
    if change not in ("code", "problem"):
        kept = [{key: value for key, value in each.items() if (key, change) != ("stage",) * 2} for each in records]
        (tmp_path / RECORDS).write_text("".join(json.dumps(record) + "\n" for record in kept))
    again = pool(in_tile(FIRST, "ret;", "ret; ret;" if change == "code" else "ret;"))
    tuned(tmp_path, SPEC + "layout: nt\n" * (change == "problem"), again, budget=1)
    assert len(again.tried) == 1


def test_a_file_cut_off_anywhere_loses_only_the_trial_that_was_being_written(tmp_path):
    winner = tuned(tmp_path, SPEC, pool())[0].standings[0].winner
    whole = (tmp_path / RECORDS).read_bytes()
    ends = [found.end() for found in re.finditer(b"\n", whole)]
    for cut, repeated in ((ends[0] - 9, 2), (ends[0] - 1, 1), (ends[1] + 40, 0)):
        (tmp_path / RECORDS).write_bytes(whole[:cut])
        tuning, _ = tuned(tmp_path, SPEC, again := pool())
        assert (len(again.tried), tuning.standings[0].winner) == (repeated, winner)
        assert (tmp_path / RECORDS).read_bytes().startswith(whole[:cut])


def test_writers_that_share_a_file_lose_nothing(tmp_path):
    def write(writer):
        for number in range(200):
            append_record(tmp_path / "shared.jsonl", {"format": 1, "key": [writer, number], "text": "x" * 9000})

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(4)))
    keys = sorted(record["key"] for record in read_records(tmp_path / "shared.jsonl", 1))
    assert keys == [[writer, number] for writer in range(4) for number in range(200)]
