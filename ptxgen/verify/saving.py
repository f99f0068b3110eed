"""A case as a folder that any runner can check: kernel.ptx, launch.yaml, the inputs, and expect.yaml."""

from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ptxgen.common.output import opens_with, write_files
from ptxgen.dtypes import f32, tf32
from ptxgen.plan import Plan
from ptxgen.plan.arrays import Array, npy_dtype
from ptxgen.plan.device import POISON
from ptxgen.plan.placement import Layout
from ptxgen.spec.emit import IS_EMITTED
from ptxgen.verify.launchfile.writer import is_npy, launch_text, npy_bytes
from ptxgen.verify.problem import Problem

MAX_SAVED_BYTES = 1 << 30
_IS_YAML = opens_with(r"format: \d+\nptx: kernel.ptx\nbuffers:", r"outputs:\n  \w+: \{file: \w+.expected.npy")


def save_case(folder: Path, problem: Problem, plan: Plan, ptx: str, force: bool = False) -> str | None:
    """Returns why not, for a case that cannot be saved. A tensor with padding or an offset is saved flat, with them."""
    layouts = {
        name: Layout(each, problem.sizes, problem.shape.offsets.get(name, 0)) for name, each in plan.tensors.items()
    }
    calls = plan.calls(problem.sizes, {name: layout.start for name, layout in layouts.items()})
    if not calls:
        return "it launches nothing"
    if sum(layout.size for layout in layouts.values()) > MAX_SAVED_BYTES:
        return f"its buffers span more than {MAX_SAVED_BYTES >> 30} GiB"

    files: dict[str, str | bytes] = {"kernel.ptx": ptx}
    buffers: dict[str, Any] = {}
    for name, layout in layouts.items():
        tensor = layout.tensor
        if name in problem.inputs or (name in problem.outputs and layout.size > layout.payload):
            image = _image(layout, problem.inputs.get(name), padding=0 if name in problem.outputs else POISON)
            files[f"{name}.npy"] = npy_bytes(image.view(npy_dtype(tensor.dtype)).reshape(_saved_shape(layout)))
            buffers[name] = {"file": f"{name}.npy"}
        else:
            buffers[name] = {
                "dtype": (f32 if tensor.dtype == tf32 else tensor.dtype).name,
                "shape": _saved_shape(layout),
            }
    files["launch.yaml"] = launch_text("kernel.ptx", buffers, calls)

    checks = {}
    for name, values in problem.outputs.items():
        files[f"{name}.expected.npy"] = npy_bytes(_expected(layouts[name], values))
        dtype, tolerance = layouts[name].tensor.dtype.name, problem.tolerance(name)
        checks[name] = {"file": f"{name}.expected.npy", "dtype": dtype, "tolerance": tolerance}
    files["expect.yaml"] = yaml.safe_dump({"outputs": checks}, sort_keys=False, default_flow_style=None)
    write_files({folder / name: content for name, content in files.items()}, _is_of_a_saved_case, force)
    return None


def _is_of_a_saved_case(path: Path) -> bool:
    """Only the PTX says who wrote it, so it vouches for the rest of a whole case."""
    whole = all(path.with_name(name).is_file() for name in ("kernel.ptx", "launch.yaml", "expect.yaml"))
    return whole and IS_EMITTED(path.with_name("kernel.ptx")) and (IS_EMITTED(path) or is_npy(path) or _IS_YAML(path))


def _expected(output: Layout, values: Array) -> Array:
    """The output's padding starts as zeros and is expected to stay so."""
    size = output.dtype.itemsize
    expected = np.zeros(output.size // size)
    if values.size:
        steps = [stride // size * expected.itemsize for stride in output.strides]
        np.lib.stride_tricks.as_strided(expected[output.start // size :], output.shape, steps)[...] = values
    return expected.reshape(_saved_shape(output))


def _saved_shape(layout: Layout) -> list[int]:
    """In the order of storage."""
    if layout.size != layout.payload:
        return [layout.size // layout.dtype.itemsize]
    transposed = layout.tensor.strides[-1] != 1
    return [*layout.shape[:-2], *layout.shape[:-3:-1]] if transposed else list(layout.shape)


def _image(layout: Layout, values: Array | None, padding: int) -> Array:
    image = np.full(layout.size, padding, np.uint8)
    if layout.payload:
        poison = np.full(layout.dtype.itemsize, POISON, np.uint8).view(layout.dtype)
        layout.elements(image, (slice(None),) * len(layout.shape), layout.start)[...] = (
            poison if values is None else values
        )
    return image
