"""Files as editors, browsers and other programs leave them, and the limits on them."""

import json

import pytest
import yaml

from ptxgen.common.documents import DocumentError, read_document, values
from ptxgen.opdef import choice
from ptxgen.ptx import tools
from ptxgen.spec import load_spec
from ptxgen.spec.emit import emit
from ptxgen.verify.launchfile.schema import SCHEMA
from tests.support import ptxgen, write_spec

CLEAN = """\
op: gemm
name: up
shape:
  - {m: 64, n: 32}
kernel:
  tile: [64, 64, 32]
  stages: 2
"""
MEANING = {"op": "gemm", "name": "up", "shape": [{"m": 64, "n": 32}], "kernel": {"tile": [64, 64, 32], "stages": 2}}
JSON = json.dumps(MEANING, indent=2)
NBSP = "\u00a0"


@pytest.fixture
def read(tmp_path):
    def values_of(content, name="spec.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_spec(tmp_path / name).document.values

    return values_of


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (" ", NBSP),
        ("  ", f"{NBSP} "),
        ("name", f"{NBSP}name"),
        (": ", ":\t"),
        ("- ", "-\t"),
        ("\n", "\t\n\t\n"),
        ("\n", f"{NBSP}# why\n\t# and why not\n"),
        ("64, ", "64,\n\t"),
        ("\n", "\r"),
        ("stages: 2\n", "stages: 2\n---\n"),
        ("op:", "%YAML 1.2\n---\n# nothing yet\n---\nop:"),
        ("stages: 2", "stages: !!int '2'"),
        ("[64, 64, 32]", "!!python/tuple [64, 64, 32]"),
        ("{m: 64, n: 32}", "{<<: [{m: 64}, {m: 1, n: 32}]}"),
        ("{m: 64, n: 32}", "{<<: {m: 64, n: 1}, <<: {n: 2}, n: 32}"),
        ("[64, 64, 32]", "[64,064,032]"),
    ],
)
def test_yaml_that_means_the_same(read, old, new):
    assert old in CLEAN
    assert read(CLEAN.replace(old, new)) == MEANING


@pytest.mark.parametrize("name", ["spec.json", "spec.yaml"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("  ", "\t"),
        (" ", NBSP),
        ("\n", ' // a "note": here\r\n'),
        ("{", "/* two\nlines */ {"),
        ('":', '"\n:'),
        ("2\n", "2,\n"),
        ("gemm", "g\\u0065mm"),
    ],
)
def test_json_that_means_the_same(read, old, new, name):
    assert old in JSON
    assert read(JSON.replace(old, new), name) == MEANING


@pytest.mark.parametrize(
    "name", ["a // b /* c */", "\U0001f680", f"a{NBSP}b\tc", "a\x7f\x85\u2028 b", '\\"#: ,]', "\u201cq"]
)
def test_a_name_is_kept_as_any_writer_saves_it(read, name):
    spec = MEANING | {"name": name}
    assert read(json.dumps(spec), "a.json") == read(json.dumps(spec, ensure_ascii=False), "b.json") == spec
    assert read(yaml.safe_dump(spec)) == spec
    assert read(f"op: gemm\nname: {json.dumps(name)}")["name"] == name


def test_spaces_inside_a_bare_value_stay(read):
    assert read(f"op: gemm\nname: a{NBSP}b\tc")["name"] == f"a{NBSP}b\tc"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("up", "!ENV NAME", "2: the tag !ENV is not known"),
        ("up", "!!binary dXA=", "2: the tag !!binary is not known"),
        ("[64, 64, 32]", "!!python/object/apply:range [64, 64, 32]", "6: the tag !!python/object/apply:range"),
        ("up", "!!null up", "2: name has no value"),
        ("up", '"\\U00110000"', "2: .*an escape .* is out of range"),
        ("up", '"C:\\models"', "2: .*use single quotes"),
        ("gemm", "\u201cgemm\u201d", "1: .*U\\+201C, a left double quotation mark"),
        ("name", "\u200bname", "2: .*U\\+200B, a zero width space"),
        ("stages: 2", "stages: \uff12", "7: .*a fullwidth digit two"),
        ("m: 64", "m: 4,096", "4: .*write a number without one"),
        ("m: 64", f"m: 4{NBSP}096", "4: .*must be a whole number"),
        ("op: gemm", "op:gemm", "2: .*a space after each key's colon"),
        ("op: gemm", "```yaml\nop: gemm", "1: .*Markdown fence"),
        ("op: gemm", "op:", "1: op has no value; give one of gemm"),
        ("  stages", " \tstages", "7: YAML does not allow a tab"),
        ("{m: 64,", "{<<: {m: 64}, <<: {m: 1},", "4: an earlier << already sets 'm'"),
    ],
)
def test_what_cannot_be_read_gets_its_line_and_its_cause(read, old, new, message):
    with pytest.raises(DocumentError, match=rf"spec\.yaml:{message}") as raised:
        read(CLEAN.replace(old, new))
    assert len(raised.value.mistakes) == 1


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ('// a note\n{"op": "gemm"\n "name": "up"}', "a.json", "3: this is not valid JSON: expecting ',' delimiter"),
        ('/* a\nnote */ {"op"\n: "gemm",\n"op": "gemm"}', "a.json", "4: 'op' is already set on line 2"),
        ("op: gemm\n# \u010a\u010a\nname: \x01".encode("utf-16"), "a.yaml", "3: the control character U\\+0001"),
        (b"op: gemm\n" + "name: up\n".encode("utf-16-le"), "a.yaml", "2: .*partly UTF-16"),
        ("# \u010a\u010a\nop: gemm\n".encode("utf-16") + b"x", "a.yaml", "3: this is not UTF-8 or UTF-16"),
    ],
)
def test_lines_are_counted_in_the_file_as_it_is(read, content, name, message):
    with pytest.raises(DocumentError, match=message):
        read(content, name)


@pytest.mark.parametrize("name", ["a\\", "*/ /*", "\ud83d", "\U0001f680" * 200, "\n.target sm_90", "\x1a\x7f\0"])
def test_a_name_changes_only_the_first_comment(tmp_path, ptxas, name):
    def ptx(name):
        spec = load_spec(write_spec(tmp_path, json.dumps({"op": "gemm", "name": name, "kernel": {"family": "naive"}})))
        return emit(spec.name, spec.choose(), spec.shapes).ptx

    assert ptx(name).split("\n")[1:] == ptx("plain").split("\n")[1:]
    assert list(tools.assemble(ptx(name), "sm_80").entries) == ["batched_gemm_naive"]


def repeated(item, count):
    return f"[{', '.join([item] * count)}]"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"name: &a {'x' * 10_000}\ntune: {{family: {repeated('*a', 401)}}}", "more than 4,000,000 characters"),
        (f"a: &a {{}}\nb: &b {{<<: {repeated('*a', 400)}}}\nshape: {{<<: {repeated('*b', 400)}}}", "100,000 values"),
        (f"shape: {'[' * (values.MAX_DEPTH + 1)}{']' * (values.MAX_DEPTH + 1)}", "nested more than 20 deep"),
        (f"shape: {'[' * 250_000}", "nested too deeply"),
        (f"shape:\n{'- ' * 100_000}", "nested too deeply"),
        (f"shape: {repeated('{}', 257)}", "at most 256 entries"),
    ],
    ids=lambda value: value[:20],
)
def test_beyond_a_limit(read, text, message):
    with pytest.raises(DocumentError, match=message):
        read(f"op: gemm\n{text}")


def test_a_flood_of_mistakes_is_cut_short(read):
    with pytest.raises(DocumentError, match=r"\nand more mistakes$") as raised:
        read(f"op: gemm\nshape: {repeated('{m: x, n: x}', 200)}")
    assert len(raised.value.mistakes) == 100


def test_the_tuning_space_is_limited_with_what_the_lists_leave_open(tmp_path, monkeypatch):
    spec = load_spec(write_spec(tmp_path, "op: gemm\ntune: {band: [1, 2, 2, 2], stages: [3]}"))
    space = spec.search_space(spec.shapes[0], spec.choose().target)
    assert 100 < len(space) == len(set(space)) < choice.MAX_SPACE / 100
    monkeypatch.setattr(choice, "MAX_SPACE", len(space) - 1)
    with pytest.raises(DocumentError, match=rf"yaml:2: .*limit of {len(space) - 1} candidates"):
        load_spec(spec.path).search_space(spec.shapes[0], spec.choose().target)


@pytest.mark.parametrize(("grid", "meaning"), [("[1, 024]", [1, 24]), ("[1,24]", [1, 24]), ("[1,024]", None)])
def test_a_comma_that_may_group_thousands(tmp_path, grid, meaning):
    document = read_document(write_spec(tmp_path, f"ptx: k.ptx\ngrid: {grid}"), SCHEMA)
    assert (None if document.mistakes else document.values["grid"]) == meaning


@pytest.mark.parametrize(("sizes", "message"), [([2**30 + 1], "b0 has 1,073,741,825"), ([2**30] * 5, "bytes in all")])
def test_too_much_emulated_memory_is_refused_before_any_is_taken(tmp_path, sizes, message):
    write_spec(tmp_path, ".version 7.0\n.target sm_80\n.address_size 64\n.visible .entry k() { ret; }", "k.ptx")
    buffers = {f"b{index}": {"dtype": "u8", "shape": [size]} for index, size in enumerate(sizes)}
    launch = write_spec(tmp_path, json.dumps({"ptx": "k.ptx", "grid": 1, "block": 1, "buffers": buffers}))
    result = ptxgen("run", launch, "--device", "emulator")
    assert (result.exit_code, message in result.stderr) == (2, True)
