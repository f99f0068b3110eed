"""The manual's steps, each added as one file."""

import re
import subprocess
import sys

from tests.support import ROOT

PROGRAM = """
import sys
from ptxgen.kernels.epilogue import steps
steps.__path__.append(sys.argv.pop(1))
from ptxgen.cli import app
app()
"""
SPEC = """
op: gemm
shape: {m: 8, n: 8, k: 8}
epilogue: {bias: f32, limit: 0.5, activation: leaky_relu}
kernel: {family: naive, block: 4x8}
"""


def test_a_file_to_each_is_enough_for_the_schema_verify_and_export(tmp_path):
    def ptxgen(*arguments):
        command = [sys.executable, "-c", PROGRAM, tmp_path, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT).stdout

    for index, source in enumerate(re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/epilogues.md").read_text())):
        (tmp_path / f"step{index}.py").write_text(source)
    (spec := tmp_path / "new.yaml").write_text(SPEC)
    ptxgen("verify", spec, "--device", "emulator")
    ptxgen("export", spec, "-o", tmp_path)
    header, formula = (tmp_path / "new.h").read_text(), "c = leaky_relu(min(a @ b + bias, limit))"
    assert formula in header
    assert formula in (tmp_path / "new.c").read_text()
    assert "float limit;" in header
