import pytest
from hypothesis import given
from hypothesis import strategies as st

from ptxgen.errors import InputError, PtxError
from ptxgen.ptx import ir, tools
from ptxgen.ptx.parser import parse_module
from ptxgen.ptx.printer import print_module
from ptxgen.ptx.reading import read_module
from ptxgen.ptx.tokens import CutOffError
from ptxgen.spec import load_spec
from tests.support import CONFIGS, corpus

HEAD = ".version 8.0\n.target sm_80\n.address_size 64\n"


def body_of(text):
    return parse_module(f"{HEAD}.entry k() {{\n{text}\n}}").functions[0].body


names = st.from_regex(r"[%$a-z][a-z0-9_]{1,5}", fullmatch=True)
numbers = st.integers(-(2**63), 2**64 - 1)
floats = st.builds(ir.FloatBits, st.integers(0, 2**32 - 1), st.sampled_from([32, 64]))
vectors = st.lists(names | numbers | floats, min_size=1, max_size=4).map(lambda items: ir.Vector(tuple(items)))
addresses = st.builds(ir.Address, st.none() | names, numbers, st.just(()) | st.tuples(vectors))
pairs = st.builds(ir.Vector, st.tuples(names, names), st.just("|"))
operands = (
    names
    | numbers
    | floats
    | vectors
    | addresses
    | pairs
    | names.map("!".__add__)
    | st.builds(ir.Displaced, names, numbers)
)
opcodes = st.from_regex(r"[a-z]{2,5}(\.[a-z0-9]{1,4}(::[a-zA-Z0-9]{1,4})?){0,4}", fullmatch=True)
guards = st.none() | names | names.map("!".__add__)
instructions = st.builds(ir.Instruction, opcodes, st.lists(operands, max_size=5).map(tuple), guards)
registers = st.builds(
    ir.Variable, st.just("reg"), st.sampled_from(["b32", "pred"]), names, st.none() | st.integers(0, 99)
)
bodies = st.recursive(
    st.just(()),
    lambda inner: st.lists(instructions | registers | st.builds(ir.Label, names) | inner.map(ir.Scope), max_size=5).map(
        tuple
    ),
    max_leaves=4,
)


@given(bodies)
def test_what_is_printed_parses_to_the_same(body):
    module = ir.Module((8, 0), "sm_80", functions=(ir.Function("k", (), body),))
    assert parse_module(print_module(module)) == module


@pytest.mark.parametrize("folder", corpus("triton-*", "nvcc-*"))
def test_other_compilers_ptx_survives_a_round_trip(ptxas, folder):
    text, module = read_module(folder / "kernel.ptx")
    printed = print_module(module)
    assert parse_module(printed) == module
    assert tools.assemble(printed, module.target).entries == tools.assemble(text, module.target).entries


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test_emitted_text_holds_the_instructions_that_were_built(path):
    plan = load_spec(path).choose().plan()
    for name, kernel in parse_module(plan.ptx()).entries.items():
        assert ir.instructions(kernel.body) == ir.instructions(plan.kernels[name].body)


@pytest.mark.parametrize(
    ("text", "operand"),
    [
        ("0x1F", 31),
        ("017", 15),
        ("0b101", 5),
        ("7U", 7),
        ("-0f3F800000", ir.FloatBits(0xBF800000, 32)),
        ("1.5e0", ir.FloatBits(0x3FF8 << 48, 64)),
        ("[ %r1 + -8 ]", ir.Address("%r1", -8)),
        ("[x-4+12]", ir.Address("x", 8)),
        ("[64]", ir.Address(None, 64)),
        ("%tid.x", "%tid.x"),
        ("[x+4*(8+1)-2]", ir.Address("x", 34)),
        ("1<<4|3&~1", 18),
        ("-7/2", -3),
        ("{a, b}|p", ir.Vector((ir.Vector(("a", "b")), "p"), "|")),
    ],
)
def test_operands(text, operand):
    assert body_of(f"op {text};") == (ir.Instruction("op", (operand,)),)


def test_initializers_and_calls_survive_a_round_trip(ptxas):
    module = parse_module(
        HEAD
        + """.pragma "nounroll";
        .global .attribute(.managed) .align 4 .u32 table[2] = {1, 2};
        .global .u64 pointers[2] = {generic(table)+4, table};
        .global .u8 packed[2] = {0xFF(generic(table)), 0xFF00(generic(table)+4)};
        .visible .func (.reg .b32 y) same(.reg .b32 x) { mov.b32 y, x; ret; }
        .visible .func (.reg .b32 y) other(.reg .b32 x);
        .alias other, same;
        .entry k() {
            .reg .b32 r; .reg .b64 f; mov.u64 f, same;
            shape: .callprototype (.reg .b32 _) _ (.reg .b32 _);
            call (r), f, (r), shape;
        }"""
    )
    assert module.variables[1].initializer == ir.Vector((ir.Generic("table", 4), "table"))
    assert module.variables[2].initializer.items[1] == ir.Masked(0xFF00, ir.Generic("table", 4))
    assert module.aliases == (("other", "same"),)
    assert parse_module(print_module(module)) == module
    assert tools.assemble(print_module(module), "sm_80").entries.keys() == {"k"}


def test_lines_are_counted_through_comments_and_debug_directives():
    first, second = body_of('/* one\ntwo; */ a; // b;\n.loc 1 2 3\n.pragma "// not a comment";\n@!p c\n x;')[::2]
    assert (first.line, second.line, second.guard) == (6, 9, "!p")


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("", 1, "expected '.version'"),
        (HEAD + ".entry k() {\nadd a, b\n}", 6, "expected ';'"),
        (HEAD + ".entry k() {\nadd a, ;}", 5, "expected an operand"),
        (HEAD + ".entry k() {\nadd a, 09;}", 5, "expected an operand"),
        (HEAD + ".entry k() {\nadd a, b;", 5, "the end of the text"),
        (HEAD + ".entry k() {\nadd a, \u0663;}", 5, "expected an operand"),
        (HEAD + ".entry k() " + "{" * 5000, 4, "nested too deeply"),
        (HEAD + ".entry k() {\nadd a, 1/0;}", 5, "divided by zero"),
        (HEAD + ".entry k() {\nadd a, 0x10000000000000000;}", 5, "fits 64 bits"),
        (HEAD + ".section .debug {", 4, "cut off"),
    ],
)
def test_malformed_text_is_refused_by_line(text, line, message):
    with pytest.raises(PtxError, match=message) as raised:
        parse_module(text)
    assert raised.value.line == line


def test_text_cut_anywhere_gives_an_error_and_no_crash():
    text = (
        HEAD
        + ".shared .align 4 .b8 s[8];\n.entry k(.param .u32 p) .maxntid 32 {\n"
        + ".reg .b32 %r<2>;\nl: @p ld.v2 {a, b}, [s+4];\n}"
    )
    for end in range(text.index(".entry") + 1, len(text)):
        with pytest.raises(CutOffError):
            parse_module(text[:end])


@pytest.mark.parametrize(
    ("content", "message"), [(b" \n", "empty"), (b"\x7fELF\2\1\1\0\0x", "cubin"), (b"hello", r"k\.ptx:1: ")]
)
def test_a_file_that_is_not_ptx_is_named(tmp_path, content, message):
    (tmp_path / "k.ptx").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_module(tmp_path / "k.ptx")
