"""Reading a launch file, and running it."""

import math
import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ptxgen.common.documents import Document, read_document
from ptxgen.common.documents.values import Key
from ptxgen.common.files import file_stem
from ptxgen.common.output import has_bytes, write_files
from ptxgen.dtypes import DTYPES, u64
from ptxgen.emulator import Emulator
from ptxgen.emulator.global_memory import MAX_RESIDENT
from ptxgen.errors import InputError, KernelFault, LaunchError, OutOfMemory, suggest
from ptxgen.plan.arrays import Array, npy_dtype
from ptxgen.plan.device import Device, Finding, Kind
from ptxgen.plan.operands import Outcome
from ptxgen.plan.plan import Call, Scalar, Struct
from ptxgen.plan.tensor_map import SIZE as TENSOR_MAP_SIZE
from ptxgen.plan.tensor_map import TensorMap
from ptxgen.ptx import ir
from ptxgen.ptx.reading import naming_file, read_module
from ptxgen.ptx.targets import Target, module_target, three_axes
from ptxgen.verify.launchfile.schema import SCHEMA, STEP
from ptxgen.verify.launchfile.writer import is_npy, is_saved_buffer, npy_bytes

MAX_BUFFER = 16 << 30  # it is read back whole
MAX_EMULATED = 4 << 30  # of all the buffers; the host needs several times as much
_FAULT_KINDS: dict[str, Kind] = {
    "CUDA_ERROR_ILLEGAL_ADDRESS": "out-of-bounds",
    "CUDA_ERROR_MISALIGNED_ADDRESS": "misaligned",
    "CUDA_ERROR_LAUNCH_TIMEOUT": "deadlock",
}


@dataclass(frozen=True)
class Buffer:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    contents: Array | None  # None if nothing has written it yet
    file: Path | None = None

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

    @property
    def target(self) -> Target:
        return module_target(self.module.target)

    def output_paths(self, folder: Path) -> dict[str, Path]:
        """Where each buffer is saved. A name cannot steer its file, or have an input overwritten."""
        paths = {name: folder / f"{file_stem(name)}.npy" for name in self.buffers}
        if len({str(path).lower() for path in paths.values()}) < len(paths):
            raise InputError(f"two of the buffers {', '.join(paths)} would be saved to one file; rename one")
        inputs = {os.path.realpath(buffer.file) for buffer in self.buffers.values() if buffer.file}
        for path in (path for path in paths.values() if os.path.realpath(path) in inputs):
            raise InputError(f"saving to {folder} would overwrite the input {path}; name another folder")
        return paths

    def save(self, outcome: Outcome, paths: Mapping[str, Path], force: bool = False) -> None:
        files = {paths[name]: npy_bytes(array) for name, array in outcome.outputs.items() if name in paths}
        # Files with no mark are an earlier run's if they are all there, and an input has been copied among them.
        inputs = (name for name in outcome.outputs if name in paths and self.buffers[name].file)
        copies = (has_bytes(paths[name], npy_bytes(outcome.outputs[name], marked=False)) for name in inputs)
        unmarked_run = all(map(Path.is_file, files)) and any(copies)
        write_files(files, lambda path: is_saved_buffer(path) or (unmarked_run and is_npy(path)), force)

    def run(self, device: Device) -> Outcome:
        """The outcome holds every buffer, unless the kernel crashed a GPU."""
        if isinstance(device, Emulator):
            self._check_emulated_memory()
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
            try:
                with naming_file(self.ptx_path):
                    findings = device.run(self.ptx, calls)
            except KernelFault as fault:
                return Outcome({}, [Finding(_FAULT_KINDS.get(fault.status or "", "trap"), None, str(fault))])
            outputs = {
                name: device.download(bases[name], buffer.size).view(buffer.dtype).reshape(buffer.shape)
                for name, buffer in self.buffers.items()
            }
        return Outcome(outputs, findings)

    def _check_emulated_memory(self) -> None:
        """Before any work: every buffer is read back whole, so all its pages come to exist."""
        sizes = {name: buffer.size for name, buffer in self.buffers.items()}
        for name in (name for name in sizes if sizes[name] > MAX_RESIDENT):
            raise OutOfMemory(
                f"the emulator holds at most {MAX_RESIDENT:,} bytes of a buffer; {name} has {sizes[name]:,}"
            )
        if (total := sum(sizes.values())) > MAX_EMULATED:
            raise OutOfMemory(f"the emulator holds at most {MAX_EMULATED:,} bytes in all; the buffers have {total:,}")


def load_launch_file(path: Path | str) -> LaunchFile:
    document = read_document(Path(path), SCHEMA)
    document.raise_mistakes()
    top = document.values
    buffers = {name: _buffer(document, ("buffers", name), given) for name, given in top.get("buffers", {}).items()}
    ptx_path = document.path.parent / top["ptx"]
    try:
        entries = [step["entry"] for step in top.get("steps", [top]) if "entry" in step]
        ptx, module = read_module(ptx_path, entries, top.get("module"))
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
        buffer = Buffer(npy_dtype(DTYPES[given["dtype"]]), tuple(given["shape"]), None)
        if (size := math.prod(filter(None, buffer.shape)) * buffer.dtype.itemsize) <= MAX_BUFFER:
            return buffer
        document.blame(key, f"the buffer has {size:,} bytes; the limit is {MAX_BUFFER:,}")
    elif given.keys() != {"file"}:
        document.blame(key, "a buffer has either a file, or a dtype and a shape")
    else:
        path = document.path.parent / given["file"]
        try:
            array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
            if not array.itemsize:
                raise ValueError("its elements have no bytes")
        except OSError as error:
            document.blame((*key, "file"), f"cannot read {path}: {error.strerror}")
        except Exception as error:  # NumPy's header parser lets many kinds through
            document.blame((*key, "file"), f"{path} is not a whole .npy file of numbers: {error}")
        else:
            array = array.astype(array.dtype.newbyteorder("<"), copy=False)
            return Buffer(array.dtype, array.shape, array, path)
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
    grid, block = three_axes(step.get("grid", 1)), three_axes(step.get("block", 1))
    cluster, known = (
        three_axes(step["cluster"]) if "cluster" in step else None,
        tuple(each for each in arguments if each),
    )
    return Call(entry, grid, block, step.get("shared", 0), known, cluster, step.get("dependent", False))


def _argument(
    document: Document, key: Key, given: Mapping[str, Any], param: ir.Variable, buffers: Mapping[str, Buffer]
) -> Scalar | Struct | TensorMap | None:
    kinds = [name for name in given if name != "offset" or "buffer" not in given]
    if len(kinds) != 1 or kinds == ["offset"]:
        document.blame(
            key, "an argument is one of: a buffer (and its offset), a tensormap, bytes, or a number such as s32"
        )
        return None
    (kind,) = kinds
    value = given[kind]
    buffer = value if kind == "buffer" else value["buffer"] if kind == "tensormap" else None
    if buffer is not None and buffer not in buffers:
        document.blame(key, f"there is no buffer {buffer!r}" + f"; {suggest(buffer, buffers)}" * bool(buffers))
        return None
    try:
        if kind == "tensormap":
            sizes = tuple(value["dims"]), tuple(value.get("strides", ())), tuple(value["box"])
            tensor_map = TensorMap(
                DTYPES[value["dtype"]], value.get("offset", 0), *sizes, value.get("swizzle", 0), buffer
            )
            tensor_map.check()
            _check_parameter(param, kind, TENSOR_MAP_SIZE, None)
            return tensor_map
        if kind == "bytes":
            _check_parameter(param, f"{len(bytes.fromhex(value))} bytes", len(bytes.fromhex(value)), None)
            return Struct(bytes.fromhex(value))
        scalar = Scalar(DTYPES[kind], value) if buffer is None else Scalar(u64, given.get("offset", 0), buffer)
        _check_parameter(param, kind, len(scalar.to_bytes()), scalar.dtype.is_integer)
    except LaunchError as error:
        document.blame(key, str(error))
        return None
    return scalar


def _check_parameter(param: ir.Variable, kind: str, size: int, is_integer: bool | None) -> None:
    declared = DTYPES.get(param.type)
    wanted = declared and declared.size * math.prod(each or 0 for each in param.dimensions)
    if wanted != size or (declared and declared.kind != "bits" and is_integer not in (None, declared.is_integer)):
        shown = param.type + "".join(f"[{each}]" for each in param.dimensions)
        raise LaunchError(f"the parameter {param.name} is .{shown}, so its argument cannot be {kind}")
