"""Files as a release wrote them. They must open for ever, so they are never regenerated: a new format adds a folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from ptxgen.emulator import Emulator
from ptxgen.launchfile import load_launch_file
from ptxgen.plan.arrays import npy_dtype
from ptxgen.plan.manifest import read_manifest
from ptxgen.plan.placement import Layout
from ptxgen.spec import Spec, load_spec
from ptxgen.tune.store import read_records
from ptxgen.verify import Problem
from tests.support import assert_right

pytestmark = pytest.mark.parametrize(
    "folder", sorted(Path(__file__).parent.glob("format-*")), ids=lambda path: path.name
)


@pytest.mark.parametrize("name", ["spec.yaml", "winner.yaml"])
def test_a_spec_still_gives_a_right_kernel_with_its_settings(folder, name):
    spec = load_spec(folder / name, check=Spec.choose)
    assert spec.choose().settings().items() >= spec.kernel.items()
    assert_right(Emulator(), spec.choose(), spec.shapes[0])


def test_a_manifest_still_launches_its_ptx(folder):
    spec, ptx = load_spec(folder / "spec.yaml"), (folder / "kernel.ptx").read_text()
    plan = read_manifest(json.loads((folder / "kernel.manifest.json").read_text()), ptx)
    assert [Problem(spec.op, shape).check(Emulator(), plan, ptx).problems for shape in spec.shapes] == [[], []]


def test_a_launch_file_still_runs(folder, tmp_path):
    spec = load_spec(folder / "spec.yaml")
    shape = spec.shapes[1]
    for tensor in spec.op.tensors:
        size = Layout(tensor, spec.op.sizes(shape), shape.offsets.get(tensor.name, 0)).size // tensor.dtype.size
        np.save(tmp_path / f"{tensor.name}.npy", np.ones(size, tensor.dtype.array_name).view(npy_dtype(tensor.dtype)))
    for name in ("launch.yaml", "kernel.ptx"):
        shutil.copy(folder / name, tmp_path)
    outcome = load_launch_file(tmp_path / "launch.yaml").run(Emulator())
    assert (outcome.findings, outcome.outputs["c"][0]) == ([], 0.5 * 8 + 2 + 1)


def test_every_record_still_opens_whole(folder):
    lines = (folder / "trials.jsonl").read_text().splitlines()
    records = read_records(folder / "trials.jsonl")
    assert [record.items() >= json.loads(line).items() for record, line in zip(records, lines, strict=True)] == [
        True
    ] * 4
