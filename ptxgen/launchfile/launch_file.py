"""Reading a launch file, and running it."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ptxgen.documents import Document, read_document
from ptxgen.documents.values import Key
from ptxgen.dtypes import DTYPES, u64
from ptxgen.errors import InputError, suggest
from ptxgen.launchfile.schema import SCHEMA, STEP
from ptxgen.plan.arrays import Array, npy_dtype
from ptxgen.plan.device import Device
from ptxgen.plan.operands import Outcome
from ptxgen.plan.plan import Call, Scalar, Triple
from ptxgen.ptx import ir
from ptxgen.ptx.parser import read_module


@dataclass(frozen=True)
class Buffer:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    contents: Array | None  # None if nothing has written it yet

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class LaunchFile:
    ptx_path: Path
    ptx: str
    module: ir.Module
    buffers: dict[str, Buffer]
    calls: list[Call]  # a pointer's value is its offset in its buffer

    def run(self, device: Device) -> Outcome:
        """The outcome holds every buffer."""
        with ExitStack() as allocations:
            bases = {}
            for name, buffer in self.buffers.items():
                bases[name] = device.allocate(name, buffer.size)
                allocations.callback(device.free, bases[name])
                if buffer.contents is not None:
                    device.upload(bases[name], np.ascontiguousarray(buffer.contents).reshape(-1).view(np.uint8))
            calls = [
                replace(call, arguments=tuple(each.rebased(bases) for each in call.arguments)) for call in self.calls
            ]
            findings = device.run(self.ptx, calls)
            outputs = {
                name: device.download(bases[name], buffer.size).view(buffer.dtype).reshape(buffer.shape)
                for name, buffer in self.buffers.items()
            }
        return Outcome(outputs, findings)


def load_launch_file(path: Path | str) -> LaunchFile:
    document = read_document(Path(path), SCHEMA)
    document.raise_mistakes()
    top = document.values
    buffers = {name: _buffer(document, ("buffers", name), given) for name, given in top.get("buffers", {}).items()}
    ptx_path = document.path.parent / top["ptx"]
    try:
        ptx, module = read_module(ptx_path)
    except InputError as error:
        raise InputError("\n".join([*map(str, document.mistakes), str(error)])) from error
    for key in STEP.keys() & top.keys() if "steps" in top else ():
        document.blame((key,), f"with steps, {key} belongs inside each step")
    steps = [(("steps", index), step) for index, step in enumerate(top["steps"])] if "steps" in top else [((), top)]
    calls = [_call(document, key, step, module, buffers) for key, step in steps]
    document.raise_mistakes()
    return LaunchFile(ptx_path, ptx, module, buffers, [call for call in calls if call])


def _buffer(document: Document, key: Key, given: Mapping[str, Any]) -> Buffer:
    if given.keys() == {"dtype", "shape"}:
        return Buffer(npy_dtype(DTYPES[given["dtype"]]), tuple(given["shape"]), None)
    if given.keys() != {"file"}:
        document.blame(key, "a buffer has either a file, or a dtype and a shape")
    else:
        path = document.path.parent / given["file"]
        try:
            array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
        except OSError as error:
            document.blame((*key, "file"), f"cannot read {path}: {error.strerror}")
        except (ValueError, EOFError, SyntaxError) as error:
            document.blame((*key, "file"), f"{path} is not a whole .npy file of numbers: {error}")
        else:
            array = array.astype(array.dtype.newbyteorder("<"), copy=False)
            return Buffer(array.dtype, array.shape, array)
    return Buffer(np.dtype(np.uint8), (0,), None)


def _call(
    document: Document, key: Key, step: Mapping[str, Any], module: ir.Module, buffers: Mapping[str, Buffer]
) -> Call | None:
    entry = step.get("entry", next(iter(module.entries)) if len(module.entries) == 1 else None)
    if entry not in module.entries:
        cause = (
            f"the PTX has no entry {entry!r}" if entry else f"entry is missing, and the PTX has {len(module.entries)}"
        )
        document.blame((*key, "entry"), f"{cause}; {suggest(entry or '', module.entries)}" if module.entries else cause)
        return None
    for missing in (name for name in ("grid", "block") if name not in step):
        document.blame(key, f"{missing} is missing")
    params, given = module.entries[entry].params, step.get("args", [])
    if len(given) != len(params):
        document.blame((*key, "args"), f"{entry} has {len(params)} parameters, but args has {len(given)}")
        return None
    arguments = [_argument(document, (*key, "args", at), given[at], params[at], buffers) for at in range(len(params))]
    grid, block = _triple(step.get("grid", 1)), _triple(step.get("block", 1))
    return Call(entry, grid, block, step.get("shared", 0), tuple(each for each in arguments if each))


def _argument(
    document: Document, key: Key, given: Mapping[str, Any], param: ir.Variable, buffers: Mapping[str, Buffer]
) -> Scalar | None:
    kinds = [name for name in given if name != "offset" or "buffer" not in given]
    if len(kinds) != 1 or kinds == ["offset"]:
        document.blame(
            key, "an argument is one of {buffer: NAME}, with an offset if need be, or a number such as {s32: 1}"
        )
        return None
    (kind,) = kinds
    if kind == "buffer" and given[kind] not in buffers:
        document.blame(
            key, f"there is no buffer {given[kind]!r}" + f"; {suggest(given[kind], buffers)}" * bool(buffers)
        )
        return None
    argument = (
        Scalar(u64, given.get("offset", 0), given[kind]) if kind == "buffer" else Scalar(DTYPES[kind], given[kind])
    )
    declared = DTYPES.get(param.type)
    size = declared.size * math.prod(each or 0 for each in param.dimensions) if declared else None
    if size != argument.dtype.size or (
        declared and declared.kind != "bits" and declared.is_integer != argument.dtype.is_integer
    ):
        shown = param.type + "".join(f"[{each}]" for each in param.dimensions)
        document.blame(key, f"the parameter {param.name} is .{shown}, so its argument cannot be {kind}")
    return argument


def _triple(given: int | list[int]) -> Triple:
    x, y, z = (*([given] if isinstance(given, int) else given), 1, 1)[:3]
    return x, y, z
