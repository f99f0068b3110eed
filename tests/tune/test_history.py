"""The winner is chosen from all the stored trials, so no later run can lose it or leave a wrong one in place."""

import json
import re
import shutil

import pytest

from ptxgen.common.journal import append_record, read_records
from ptxgen.emulator import Emulator
from ptxgen.spec import load_spec
from ptxgen.spec.winners import stored_choice
from ptxgen.tune.report import load_results
from ptxgen.tune.runners import Checker
from tests.support import ROOT, ptxgen, write_spec
from tests.tune.planting import pool_with, tuned

TILED = "op: gemm\nname: g\nshape: {m: 24, n: 24, k: 24}\nkernel: {family: tiled}\n"
WIDE, NARROW = TILED + "tune: {tile: [2, 8]}\n", TILED + "tune: {tile: [2]}\n"
FOLDER = "r/g/estimated-sm_80"


def tune(tmp_path, text, wrong=(), **options):
    """The tiles in `wrong` fail on the device, with the very code that they have otherwise."""
    pool = pool_with(runner := Checker(Emulator()))
    honest = runner.trial
    failure = {"status": "wrong", "cause": "planted", "time_ms": None}
    runner.trial = lambda built, best: failure if built.kernel.candidate.config.tile in wrong else honest(built, best)
    return tuned(tmp_path, text, pool, **options)[0], pool


def emitted(tmp_path, text):
    choice = stored_choice(load_spec(write_spec(tmp_path, text)), tmp_path / "r")
    return choice.source and choice.candidate.config.tile


def test_another_dtype_under_the_same_name_costs_no_winner(tmp_path):
    tune(tmp_path, NARROW + "dtypes: f32")
    tune(tmp_path, WIDE + "dtypes: f16")
    assert [emitted(tmp_path, f"{TILED}dtypes: {dtype}") for dtype in ("f32", "f16", "bf16")] == [2, 8, None]
    result = ptxgen("emit", write_spec(tmp_path, TILED + "dtypes: f32"), "--results", tmp_path / "r")
    assert ("tile=2" in result.stdout, "winner in" in result.stderr, "trials.jsonl" in result.stderr) == (True,) * 3


@pytest.mark.parametrize("fresh", [False, True])
def test_a_narrower_search_leaves_the_wider_spec_its_winner(tmp_path, fresh):
    tune(tmp_path, WIDE)
    tune(tmp_path, NARROW, fresh=fresh)
    assert (emitted(tmp_path, WIDE), emitted(tmp_path, NARROW)) == (8, 2)
    assert load_results(tmp_path / "r").searches[0].winner.config.kernel["tile"] == 8


@pytest.mark.parametrize("later", [TILED, TILED.replace("name: g", "name: h"), TILED.replace("k: 24", "k: 40")])
def test_a_winner_that_is_found_wrong_under_any_name_or_on_any_shape_makes_way(tmp_path, later):
    tune(tmp_path, WIDE)
    tune(tmp_path, later + "tune: {tile: [8]}", wrong=[8], fresh=True)
    assert emitted(tmp_path, WIDE) == 2
    assert tune(tmp_path, WIDE)[0].standings[0].winner.candidate.config.tile == 2
    assert load_spec(tmp_path / FOLDER / "winner-24x24x24.yaml").kernel["tile"] == 2
    tune(tmp_path, later + "tune: {tile: [8]}", fresh=True)  # the fault is gone
    assert emitted(tmp_path, WIDE) == 8


def test_an_earlier_releases_winner_makes_way_once_todays_code_for_it_is_found_wrong(tmp_path):
    tune(tmp_path, WIDE)
    records = tmp_path / FOLDER / "trials.jsonl"
    records.write_text(re.sub(r'("code_hash": ?")[0-9a-f]{8}', r"\g<1>00000000", records.read_text()))
    assert ("00000000" in records.read_text(), emitted(tmp_path, WIDE)) == (True, 8)
    tune(tmp_path, TILED.replace("k: 24", "k: 40") + "tune: {tile: [8]}", wrong=[8])
    assert emitted(tmp_path, WIDE) == 2
    assert not (tmp_path / FOLDER / "winner-24x24x24.yaml").exists()


def test_with_no_kernel_left_the_winners_file_is_set_aside(tmp_path):
    tune(tmp_path, NARROW)
    before = (tmp_path / FOLDER / "winner-24x24x24.yaml").read_text()
    assert not tune(tmp_path, NARROW, wrong=[2], fresh=True)[0].ok
    assert (emitted(tmp_path, NARROW), list((tmp_path / FOLDER).glob("winner*"))) == (None, [])
    assert (tmp_path / FOLDER / "failed-winner-24x24x24.yaml").read_text() == before


def test_a_search_opens_with_the_winner_of_another_name(tmp_path):
    tune(tmp_path, NARROW.replace("name: g", "name: h"))
    assert [each.config.tile for each in tune(tmp_path, WIDE, budget=1)[1].tried] == [2]


def test_times_from_a_race_are_not_compared_with_first_times(tmp_path):
    tune(tmp_path, TILED + "tune: {tile: [2, 4, 8]}")
    by_tile = {each["spec"]["kernel"]["tile"]: each for each in read_records(tmp_path / FOLDER / "trials.jsonl", 1)}
    raced = {"stage": "final", "race": "one"}
    times = {
        2: {"time_ms": 1.0, "first_ms": 0.92} | raced,
        4: {"time_ms": 0.95},
        8: {"time_ms": 1.1, "first_ms": 0.9} | raced,
    }
    for tile, facts in times.items():
        append_record(tmp_path / FOLDER / "trials.jsonl", by_tile[tile] | facts)
    assert emitted(tmp_path, TILED) == 2


@pytest.mark.parametrize("kept", [["trials.jsonl", "winner.yaml"], ["winner.yaml"]])
@pytest.mark.parametrize("stored", sorted((ROOT / "tests" / "stored").glob("format-*")), ids=lambda path: path.name)
def test_a_released_folder_still_gives_its_winner(tmp_path, stored, kept):
    winner = load_spec(stored / "winner.yaml")
    (folder := tmp_path / "stored" / f"estimated-{winner.target.name}").mkdir(parents=True)
    for name in kept:
        shutil.copy(stored / name, folder / name.replace("winner", "winner-40x24x72-01234567"))
    keys = winner.document.values
    choice = stored_choice(load_spec({key: keys[key] for key in keys if key not in ("kernel", "target")}), tmp_path)
    assert (choice.candidate, choice.source.parent) == (winner.choose(), folder)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("registers", "many"),
        ("registers", 44.5),
        ("spill_bytes", True),
        ("shared", [1]),
        ("confirmed", "no"),
        ("race", []),
    ],
)
def test_a_stored_value_of_the_wrong_kind_costs_only_its_line(tmp_path, key, value):
    tune(tmp_path, NARROW)
    path = tmp_path / FOLDER / "trials.jsonl"
    path.write_text("".join(json.dumps(each | {key: value}) + "\n" for each in read_records(path, 1)))
    tuning, pool = tune(tmp_path, NARROW)
    assert (tuning.ok, len(pool.tried), emitted(tmp_path, NARROW)) == (True, 1, 2)
