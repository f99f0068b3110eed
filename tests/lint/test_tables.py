"""ptxas is the oracle for the tables of instructions. instructions.txt has a sample of each form that they describe."""

import re
from pathlib import Path

import pytest

from ptxgen.ptx import tools
from ptxgen.ptx.architectures import FIRST_VERSIONS, parse_architecture
from ptxgen.ptx.availability import first_version, lacking_target
from ptxgen.ptx.lint import choose_rules
from ptxgen.ptx.lint.isa.operand_types import operand_types
from ptxgen.ptx.lint.isa.vocabulary import MNEMONICS
from ptxgen.ptx.targets import TARGETS, static_shared_limit
from tests.lint.harness import findings, kernel

SAMPLES = Path(__file__).with_name("instructions.txt").read_text().splitlines()
TYPES = ["pred", "b8", "b16", "u16", "f16", "b32", "u32", "s32", "f32", "b64", "s64", "f64"]
VERSIONS = [(6, 3), (6, 4), (6, 5), *((major, minor) for major in (7, 8) for minor in range(9)), (9, 0)]
FIRST_LINE = 3

pytestmark = pytest.mark.usefixtures("ptxas")


def module(lines, target, version=(9, 0)):
    registers = ".reg .pred p; .reg .b16 h; .reg .b32 r; .reg .b64 d; .reg .f32 f; .reg .f64 fd;"
    registers += "".join(f".reg .{type_} a_{type_};" for type_ in TYPES)
    # The type .b128 is itself new, so it is declared only where it is used.
    body = "".join(f"{{ .reg .b128 q; {line}; }}\n" if ".b128" in line else f"{line};\n" for line in lines)
    return f".version {version[0]}.{version[1]} .target {target} .address_size 64\n.entry k() {{ {registers}\n{body}}}"


def refused(lines, target, version=(9, 0)):
    """The lines that ptxas refuses. It gives up after some errors, so it is asked until it takes the rest."""
    log = tools.ptxas_log(module(lines, target, version), target)[1]
    wrong = {lines[int(line) - FIRST_LINE] for line in re.findall(r"line (\d+); (?:error|fatal)", log)}
    return wrong and wrong | refused([line for line in lines if line not in wrong], target, version)


def flagged(lines, rules, target, version=(9, 0)):
    return {lines[each.line - FIRST_LINE] for each in findings(module(lines, target, version), choose_rules([rules]))}


@pytest.mark.parametrize("target", TARGETS)
def test_a_target_lacks_what_ptxas_says(target):
    assert flagged(SAMPLES, "unsupported-target", target) == refused(SAMPLES, target)


@pytest.mark.parametrize("version", VERSIONS, ids=str)
@pytest.mark.exhaustive(most=8)
def test_a_version_lacks_what_ptxas_says(version):
    for target in ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_90a", "sm_100a", "sm_120a"):
        architecture = parse_architecture(target)
        if FIRST_VERSIONS[target] <= version:
            lines = [line for line in SAMPLES if not lacking_target(line.split()[0], architecture)]
            ours = flagged(lines, "unsupported-version,unsupported-target", target, version)
            theirs = refused(lines, target, version)
            assert ours == theirs, target


@pytest.mark.parametrize("target", [name for name, first in FIRST_VERSIONS.items() if first > (2, 0)])
def test_a_target_starts_at_the_version_that_ptxas_says(target):
    older = [(2, 3), (3, 0), (3, 1), (3, 2), (4, 0), (4, 1), (4, 2), (4, 3), (5, 0), (5, 1), (6, 0), (6, 1), (6, 2)]
    first, versions = FIRST_VERSIONS[target], older + VERSIONS
    gpu = target.replace("101", "110") if first >= VERSIONS[0] else "sm_75"
    around = versions[versions.index(first) - 1], first
    assert [tools.ptxas_log(module([], target, each), gpu)[0] for each in around] == [False, True]


@pytest.mark.parametrize(
    "target", ["sm_75", "sm_90", "sm_90a", "sm_100a", "sm_100f", "sm_103a", "sm_110a", "sm_120a", "sm_121a"]
)
def test_static_shared_memory_ends_where_ptxas_says(target):
    limit = static_shared_limit(parse_architecture(target))
    texts = [
        kernel(f".shared .b8 a[{size}]; st.volatile.shared.b8 [a], 1;", target=target, version="9.0")
        for size in (limit, limit + 1)
    ]
    assert [tools.ptxas_log(text, target)[0] for text in texts] == [True, False]


def test_a_register_is_mistyped_only_if_ptxas_says_so():
    lines = [
        f"{sample[: found.start()]}a_{type_}{sample[found.end() :]}"
        for sample in SAMPLES
        if operand_types(sample.split()[0]) and first_version(sample.split()[0], None) <= (8, 6)
        for found in re.finditer(r"(?<=[ {])(p|h|r|d|f|fd)\b", sample)
        for type_ in TYPES
    ]
    ours, theirs = flagged(lines, "mistyped-register", "sm_100a"), refused(lines, "sm_100a")
    assert ours - theirs == set()
    assert len(ours) > 0.8 * len(theirs)


def test_every_mnemonic_is_one_that_ptxas_knows():
    assert {sample.split()[0].split(".")[0] for sample in SAMPLES} <= MNEMONICS
    # Some names are instructions only with the words after them, as in the samples or here.
    whole = {"brx": ".idx", "shf": ".l", "wmma": ".mma"} | dict.fromkeys(("mad24", "madc", "mul24"), ".lo")
    whole |= dict.fromkeys(("suld", "sured", "sust"), ".b")
    rest = [name + whole.get(name, "") for name in MNEMONICS - {sample.split(".")[0] for sample in SAMPLES}]
    logs = {name: tools.ptxas_log(module([name], "sm_90a"), "sm_90a")[1] for name in [*rest, "teleport"]}
    assert [name for name, log in logs.items() if "Not a name of any known" in log] == ["teleport"]
