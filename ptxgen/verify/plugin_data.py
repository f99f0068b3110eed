"""The test data and the reference of a user's op, with their mistakes told by file and line."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ptxgen.errors import PluginError
from ptxgen.opdef import Op, Shape
from ptxgen.opdef.definition import Inputs, Reference
from ptxgen.opdef.plugins import place_of
from ptxgen.plan.arrays import Array
from ptxgen.plan.placement import Layout

_EMPTY = "Op.requirements can rule out a size of 0"


def checked_inputs(function: Inputs, op: Op, shape: Shape, seed: int) -> dict[str, Array]:
    inputs = _called(function, op, shape, seed)
    for tensor in (tensor for tensor in op.tensors if tensor.role in ("input", "inout")):
        layout, given = Layout(tensor, op.sizes(shape)), inputs.get(tensor.name)
        if not isinstance(given, np.ndarray):
            raise PluginError(f"{place_of(function)}: it gives no NumPy array for {tensor.name}")
        if given.dtype != layout.dtype or (given.shape != layout.shape and (given.size or layout.payload)):
            wanted = f"{tensor.name} must be {layout.dtype} of shape {layout.shape}"
            raise PluginError(f"{place_of(function)}: {wanted}, not {given.dtype} of shape {given.shape}")
    return inputs


def checked_outputs(reference: Reference, op: Op, shape: Shape, inputs: dict[str, Array]) -> dict[str, Array]:
    written = {each.name: Layout(each, op.sizes(shape)).shape for each in op.tensors if each.role != "input"}
    if not any(map(math.prod, written.values())):  # there is nothing to compute, and NumPy's max would refuse
        return {name: np.zeros(each) for name, each in written.items()}
    # It gets copies, as the same inputs go to the kernel.
    outputs = _called(reference, op, shape, {name: np.copy(each) for name, each in inputs.items()})
    found = {name: np.shape(each) for name, each in outputs.items()}
    if _essentials(found) != _essentials(written):
        wanted = f"it must return a dict of arrays of the shapes {written}"
        raise PluginError(f"{place_of(reference)}: {wanted}, not {found}")
    for name in (name for name in written if np.isnan(np.asarray(outputs[name], np.float64)).any()):
        advice = _EMPTY if 0 in shape.extents.values() else "OpDef(inputs=...) can give other test data"
        raise PluginError(f"{place_of(reference)}: for {shape} its {name} has a NaN, which never passes; {advice}")
    return outputs


def _called(function: Callable[..., Any], op: Op, shape: Shape, more: object) -> dict[str, Array]:
    try:
        arrays = function(op, shape, more)
    except Exception as error:
        error.add_note(f"the shape was {shape}" + f"; {_EMPTY}" * (0 in shape.extents.values()))
        raise
    if not isinstance(arrays, dict):
        raise PluginError(f"{place_of(function)}: it must return a dict of arrays by name, not {type(arrays).__name__}")
    return arrays


def _essentials(shapes: dict[str, tuple[int, ...]]) -> dict[str, list[int]]:
    """Axes of one element may come and go, and all empty arrays are alike."""
    return {name: [0] if 0 in each else [size for size in each if size != 1] for name, each in shapes.items()}
