"""`--results`: using what `tune` has stored."""

import json
from dataclasses import replace

import pytest
import yaml

from ptxgen.errors import InputError
from ptxgen.spec import load_spec
from ptxgen.spec.emit import full_spec
from ptxgen.spec.winners import stored_choice, winner_name
from tests.support import ptxgen, write_spec

PROBLEM = "op: gemm\nshape: {m: 40, n: 72, k: 104}\n"


def store(tmp_path, place, tile, text=PROBLEM, target="sm_80"):
    spec = load_spec(
        write_spec(tmp_path, f"{text}target: {target}\nkernel: {{family: mma, tile: {tile}}}", "tuned.yaml")
    )
    (folder := tmp_path / "r" / "tuned" / place).mkdir(parents=True, exist_ok=True)
    (folder / winner_name(spec.shapes[0])).write_text(yaml.safe_dump(full_spec("tuned", spec.choose(), spec.shapes)))


def chosen(tmp_path, text=PROBLEM, results="r", **options):
    choice = stored_choice(load_spec(write_spec(tmp_path, text)), tmp_path / results, **options)
    return choice.source and choice.candidate.config.tile


def test_emit_and_verify_take_the_winner_and_its_target_and_say_so(tmp_path):
    store(tmp_path, "measured-H100", "96x32x32", target="sm_90")
    spec = write_spec(tmp_path, PROBLEM)
    result = ptxgen("emit", spec, "--results", tmp_path / "r")
    assert ("tile=96x32x32" in result.stdout, ".target sm_90" in result.stdout) == (True, True)
    assert result.stderr.count("using the stored winner") == 1
    assert "tile=96x32x32" in ptxgen("verify", spec, "--results", tmp_path / "r", "--device", "emulator").stdout
    other = ptxgen("emit", spec, "--results", tmp_path / "r", "--target", "sm_80", "--json")
    assert (json.loads(other.stdout)["ok"], "no winner for this spec, so the cost model" in other.stderr) == (
        True,
        True,
    )


def test_a_measurement_comes_before_an_estimate_and_two_gpus_are_never_chosen_between(tmp_path):
    store(tmp_path, "estimated-sm_80", "32x64x32")
    assert chosen(tmp_path) == (32, 64, 32)
    store(tmp_path, "measured-A100", "96x32x32")
    assert chosen(tmp_path) == (96, 32, 32)
    store(tmp_path, "measured-A30", "64x32x32")
    with pytest.raises(InputError, match="measured-A100 and measured-A30"):
        chosen(tmp_path)
    assert chosen(tmp_path, results="r/tuned/measured-A30") == chosen(tmp_path, gpu="A30") == (64, 32, 32)
    assert chosen(tmp_path, gpu="L4") == (32, 64, 32)


@pytest.mark.parametrize(
    ("more", "used"),
    [
        ("dtypes: bf16", False),
        ("epilogue: {activation: relu}", False),
        ("kernel: {tile: 64x64x32}", False),
        ("kernel: {family: scalar}", False),
        ("kernel: {family: tensor_core, tile: 64x64x32}\ntune: {tile: [96x32x32]}", True),
    ],
)
def test_a_winner_serves_only_its_own_problem_and_within_the_specs_settings(tmp_path, more, used):
    store(tmp_path, "measured-A100", "96x32x32")
    assert chosen(tmp_path, PROBLEM + more) == ((96, 32, 32) if used else None)


def test_a_winner_is_regenerated_for_all_of_a_specs_shapes(tmp_path):
    store(tmp_path, "measured-A100", "96x32x32")
    spec = load_spec(write_spec(tmp_path, "op: gemm\nshape: [{m: 3, n: 5, k: 7}, {m: 40, n: 72, k: 104}]"))
    candidate = stored_choice(spec, tmp_path / "r").candidate
    assert (candidate.config.tile, candidate.op) == (
        (96, 32, 32),
        replace(spec.op, contiguous=False),
    )  # mma takes strides


def test_a_folder_that_is_not_there_is_an_error(tmp_path):
    result = ptxgen("emit", write_spec(tmp_path, PROBLEM), "--results", tmp_path / "missing")
    assert (result.exit_code, "no such folder" in result.stderr) == (2, True)
