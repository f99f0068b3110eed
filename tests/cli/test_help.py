"""Help, its examples, and shell completion."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from ptxgen import __version__
from ptxgen.cli import COMMANDS, app
from ptxgen.ptx.lint import all_rules
from tests.support import ROOT, need, ptxgen


def parse(example):
    """As far as running it. An unknown option, a missing argument or a value of the wrong type raises."""
    group, (_, name, *arguments) = typer.main.get_command(app), shlex.split(example)
    group.get_command(None, name).make_context(name, arguments)
    return name


@pytest.mark.parametrize("command", [None, *COMMANDS])
def test_help_has_examples_that_parse(command):
    text = ptxgen(*filter(None, [command]), "-h").stdout
    examples = re.findall(r"(?m)^ +(?:Example: )?(ptxgen .*)", text[text.index("  Example") :])
    named = set(map(parse, examples))
    assert named == ({command} if command else {"init", "emit", "verify", "tune"})


@pytest.mark.parametrize("example", ["ptxgen emit", "ptxgen emit a --outptu b", "ptxgen tune --budget many"])
def test_a_wrong_example_would_not_parse(example):
    with pytest.raises(Exception, match=r"(?i)missing|no such option|a valid"):
        parse(example)


def test_version_and_a_misspelt_command():
    assert ptxgen("--version").stdout == f"ptxgen {__version__}\n"
    result = ptxgen("emti")
    assert (result.exit_code, "No such command" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("in", ["init", "inspect"]),
        ("emit k.yaml --ta", ["--target"]),
        ("emit k.yaml --target sm_9", ["sm_90", "sm_90a"]),
        ("lint --target sm_7", ["sm_75"]),
        ("init --op g", ["gemm", "grouped_gemm"]),
        ("verify --device ", ["auto", "cuda", "emulator"]),
        ("tune --strategy ex", ["exhaustive"]),
        ("bench --suite g", ["gelu", "grouped"]),
        ("lint --explain ", list(all_rules())),
        ("lint --ignore syntax,thread", ["syntax,thread-limit"]),
        ("emit gem", []),  # so the shell offers files
    ],
)
def test_completions(line, offered):
    asking = {
        "_PTXGEN_COMPLETE": "complete_bash",
        "COMP_WORDS": f"ptxgen {line}",
        "COMP_CWORD": str(line.count(" ") + 1),
    }
    assert CliRunner().invoke(app, env=asking, prog_name="ptxgen").stdout.split() == offered


def test_bash_completes_through_the_printed_script(tmp_path):
    program = tmp_path / "ptxgen"
    program.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m ptxgen "$@"\n')
    program.chmod(0o755)
    session = """
        eval "$(_PTXGEN_COMPLETE=source_bash ptxgen)"
        COMP_WORDS=(ptxgen verify --target sm_120) COMP_CWORD=3
        $(complete -p ptxgen | awk '{print $(NF - 1)}') ptxgen
        echo "${COMPREPLY[@]}"
    """
    environment = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    command = [need(shutil.which("bash"), "bash"), "--norc", "-c", session]
    assert subprocess.check_output(command, cwd=ROOT, env=environment, text=True) == "sm_120 sm_120f sm_120a\n"
