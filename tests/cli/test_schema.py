"""The printed schema, used as an editor uses it: on values that ptxgen has not put in order."""

import json

import pytest
import yaml
from jsonschema.validators import validator_for

from ptxgen.common.documents import DocumentError
from ptxgen.opdef.registry import built_in_ops
from ptxgen.spec import find_specs, load_spec
from ptxgen.spec.emit import full_spec
from ptxgen.spec.schema import SYNONYMS
from ptxgen.spec.starters import starter
from tests.support import CONFIGS, ROOT, ptxgen, write_spec


@pytest.fixture(scope="module")
def schema():
    return json.loads(ptxgen("schema").stdout)


@pytest.fixture(scope="module")
def validator(schema):
    kind = validator_for(schema, default=None)
    kind.check_schema(schema)
    return kind(schema)


def test_examples_starters_and_winners_pass(validator):
    stored = [path for path in (ROOT / "tests" / "stored").glob("*/*.yaml") if path.name != "launch.yaml"]
    for text in (*(path.read_text() for path in (*CONFIGS, *stored)), *map(starter, built_in_ops())):
        validator.validate(yaml.safe_load(text))
    for spec in map(load_spec, CONFIGS):
        validator.validate(full_spec(spec.name, spec.choose(), spec.shapes))


@pytest.mark.parametrize(
    "text",
    [
        "{op: gemm, dtypes: fp16, target: sm90a, kernel: {tile: 128x256x64, warps: 2 X 4, prefetch: 'Off'}}",
        "{Op: MatMul, TARGET: SM-90A, Shape: [{M: '64', K: 6.4e1}], dtypes: {A: BFloat16}, epilogue: {alpha: 1e-3}}",
        "{op: gemm, kernel: {family: Tensor-Core}, tune: {tile: [64x64x32, [32, 32, 32], 16]}, epilogue: }",
        "{op: Grouped GEMM, shape: {experts: 4, routing: Even}, dtypes: half, $schema: ptxgen.schema.json}",
        "{op: q4k-gemv, gate_up: SwiGLU, kernel: {family: fma}, target: 90a}",
    ],
)
def test_other_spellings_pass_as_they_do_in_ptxgen(tmp_path, validator, text):
    assert load_spec(write_spec(tmp_path, text)).op.name in built_in_ops()
    validator.validate(yaml.safe_load(text))


def test_every_synonym_of_a_dtype_passes(validator):
    names = [name for name, usual in SYNONYMS.items() if usual in ("f32", "tf32", "f16", "bf16", "e4m3", "e5m2")]
    assert len(names) > 10
    assert [name for name in names if not validator.is_valid({"op": "gemm", "dtypes": name.upper()})] == []


@pytest.mark.parametrize(
    "text",
    [
        "{shape: {m: 1}}",
        "{op: gem}",
        "{OP: gem}",
        "{op: gemm, shpae: {}}",
        "{Op: GEMM, kernel: {stagse: 2}}",
        "{op: gemm, shape: [{m: 1}, {mm: 1}]}",
        "{op: gemm, shape: {M: -1}}",
        "{op: gemm, shape: {m: many}}",
        "{op: gemm, shape: {experts: 8}}",
        "{op: gemm, dtypes: fp17}",
        "{op: gemm, target: sm_91}",
        "{op: gemm, kernel: {tile: 128y64}}",
        "{op: gemm, kernel: {prefetch: maybe}}",
        "{op: gemm, tune: {stages: 3}}",
        "{op: grouped_gemm, layout: nt}",
        "{op: q4k_gemv, dtypes: bf16}",
        "{op: q4k_gemv, weights: {tensor: w}}",
        "[op]",
    ],
)
def test_mistakes_fail_as_they_do_in_ptxgen(tmp_path, validator, text):
    with pytest.raises(DocumentError):
        load_spec(write_spec(tmp_path, text))
    assert not validator.is_valid(yaml.safe_load(text))


def test_every_key_has_a_description(schema):
    def keys(section):
        for key, inner in section.get("properties", {}).items():
            yield key, inner.get("description")
            yield from keys(inner)

    found = [pair for op in built_in_ops() for pair in keys(schema["definitions"][op])]
    assert {"stages", "experts", "tensor"} <= dict(found).keys()
    assert [key for key, description in found if not description] == []


def test_beside_specs_it_is_not_taken_for_one(tmp_path, schema):
    spec, path = write_spec(tmp_path, "op: gemm"), tmp_path / "ptxgen.schema.json"
    assert ptxgen("schema", "-o", path).exit_code == 0
    assert (json.loads(path.read_text()), find_specs([tmp_path])) == (schema, [spec])
