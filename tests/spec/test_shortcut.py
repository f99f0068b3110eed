"""The shortcut passes nothing that jsonschema refuses, and all that it takes in a spec."""

from copy import deepcopy

import pytest
from jsonschema import Draft202012Validator

from ptxgen.common.documents import read_document
from ptxgen.common.documents.shortcut import plainly_fits
from ptxgen.spec import load_spec
from ptxgen.spec.schema import spec_schema
from ptxgen.verify.launchfile.schema import SCHEMA
from tests.support import CONFIGS, ROOT

STORED = ROOT / "tests" / "stored" / "format-2"
ODD = [None, True, 0, -1, 3, 2**70, 0.5, 10**39, "", "f16", "x" * 201, [], [2, 2], [0, 2, 2], [{}] * 257, {}, {"m": 1}]


def near_misses(value):
    """With one value replaced, left out or added, anywhere."""
    yield from deepcopy(ODD)
    if isinstance(value, dict):
        yield value | {"extra": 1}
        for key in value:
            yield {name: value[name] for name in value if name != key}
            yield from (value | {key: changed} for changed in near_misses(value[key]))
    elif isinstance(value, list) and value:
        yield from ([changed, *value[1:]] for changed in near_misses(value[0]))


@pytest.mark.parametrize("name", ["spec", "winner", "grouped_gemm", "q4k_gemv"])
def test_it_agrees_with_jsonschema_on_specs(name):
    spec = load_spec(STORED / f"{name}.yaml")
    schema = spec_schema(spec.op.name)
    values, validator = list(near_misses(spec.document.values)), Draft202012Validator(schema)
    verdicts = [plainly_fits(each, schema) for each in values]
    assert verdicts == [validator.is_valid(each) for each in values]
    assert set(verdicts) == {False, True}


def test_it_passes_no_launch_file_that_jsonschema_refuses():
    values = read_document(STORED / "launch.yaml", SCHEMA).values
    passed = [each for each in near_misses(values) if plainly_fits(each, SCHEMA)]
    assert passed
    assert all(map(Draft202012Validator(SCHEMA).is_valid, passed))


def test_it_passes_every_example():
    for spec in map(load_spec, CONFIGS):
        assert plainly_fits(spec.document.values, spec_schema(spec.op.name)), spec.path


@pytest.mark.parametrize(("value", "schema"), [("b", {"pattern": "a"}), (3, {"multipleOf": 2}), (1, {"enum": [True]})])
def test_it_does_not_vouch_for_what_it_does_not_know(value, schema):
    assert not plainly_fits(value, schema)
