"""Writing calls and arrays in the forms that a launch file reads."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import yaml

from ptxgen.launchfile.schema import LAUNCH_FORMAT
from ptxgen.plan.arrays import Array
from ptxgen.plan.plan import Call, Scalar, Struct
from ptxgen.plan.tensor_map import TensorMap


def npy_bytes(array: Array) -> bytes:
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return file.getvalue()


def launch_text(ptx_name: str, buffers: Mapping[str, Any], calls: Sequence[Call]) -> str:
    """A pointer's value must be its offset in its buffer."""
    steps = [
        {"entry": call.entry, "grid": list(call.grid), "block": list(call.block), "shared": call.shared}
        | ({"cluster": list(call.cluster)} if call.cluster else {})
        | ({"dependent": True} if call.dependent else {})
        | {"args": [_argument(argument) for argument in call.arguments]}
        for call in calls
    ]
    top = {"format": LAUNCH_FORMAT, "ptx": ptx_name, "buffers": dict(buffers)}
    return yaml.safe_dump(
        top | (steps[0] if len(steps) == 1 else {"steps": steps}), sort_keys=False, default_flow_style=None
    )


def _argument(argument: Scalar | Struct | TensorMap) -> dict[str, Any]:
    if isinstance(argument, Struct):
        return {"bytes": argument.data.hex()}
    if isinstance(argument, TensorMap):
        sizes = {"dims": list(argument.dims), "strides": list(argument.strides), "box": list(argument.box)}
        place = {"buffer": argument.buffer, "offset": argument.address, "dtype": argument.dtype.name}
        return {"tensormap": {**place, **sizes, "swizzle": argument.swizzle}}
    if argument.buffer is None:
        return {argument.dtype.name: argument.value}
    return {"buffer": argument.buffer, **({"offset": argument.value} if argument.value else {})}
