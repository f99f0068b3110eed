"""Launches whose arguments are packed once, so that a repeat only writes addresses, scalars and a stream.

It goes through ctypes, since the bindings would convert every argument again on each launch.
"""

import ctypes
import struct
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ptxgen.cuda.arguments import HOST_ALIGNMENT, aligned_bytes, argument_bytes
from ptxgen.cuda.borrowed_context import BorrowedContext
from ptxgen.cuda.driver import entry_point
from ptxgen.cuda.modules import Module
from ptxgen.plan import Call
from ptxgen.plan.plan import Scalar
from ptxgen.plan.tensor_map import SIZE, TensorMap

_WORD = 8
# CUlaunchConfig: grid, block, shared bytes, stream, attributes and their count. CUlaunchAttribute: an id and a union.
_CONFIG, _STREAM_AT = struct.Struct("<7I4xQQI4x"), 32
_MAY_START_EARLY = struct.pack("<I4xi60x", 6, 1)


@dataclass(frozen=True)
class Source:
    """A call, and where a repeat finds what may change in it."""

    module: Module
    call: Call
    buffers: Mapping[str, tuple[int, int]]  # by tensor: which address, and the bytes past it
    scalars: Sequence[str]  # the symbols, in the order of their values


class Prepared:
    """Each address of a repeat must be as aligned as the one that its call was made with."""

    def __init__(self, gpu: BorrowedContext, sources: Sequence[Source]) -> None:
        self._gpu, self._context = gpu, int(gpu.device.context)
        most = sum(len(each.call.arguments) + 2 for each in sources) * (SIZE + HOST_ALIGNMENT)
        self._image, self._used = aligned_bytes(most), 0
        self._words, self._floats = self._image.data.cast("Q"), self._image.data.cast("f")
        self._pointers: list[tuple[int, int, int]] = []  # word, address, offset
        self._maps: list[tuple[ctypes.c_void_p, int, int, ctypes.c_uint64]] = []  # map, address, offset, what it holds
        self._scalars: list[tuple[int, int]] = []  # float, scalar
        with gpu.beside_captures():
            self._launches = [self._pack(source) for source in sources]
        self._current = ctypes.c_uint64()
        self._current_at = ctypes.c_void_p(ctypes.addressof(self._current))
        self._get_context, self._launch = entry_point("cuCtxGetCurrent"), entry_point("cuLaunchKernelEx")
        self._move_map = entry_point("cuTensorMapReplaceAddress")
        self._lock = threading.Lock()  # the driver's calls let other threads run

    def __call__(self, addresses: Sequence[int], scalars: Sequence[float], stream: int) -> None:
        with self._lock:
            self._get_context(self._current_at)
            if self._current.value == self._context:
                self._queue(addresses, scalars, stream)
            else:
                with self._gpu.current():
                    self._queue(addresses, scalars, stream)

    def _queue(self, addresses: Sequence[int], scalars: Sequence[float], stream: int) -> None:
        words = self._words
        for word, index, offset in self._pointers:
            words[word] = addresses[index] + offset
        for place, index in self._scalars:
            self._floats[place] = scalars[index]
        for tensor_map, index, offset, held in self._maps:
            if held.value != (address := addresses[index] + offset):
                held.value = address
                if status := self._move_map(tensor_map, held):
                    held.value = 0
                    self._gpu.driver.check("cuTensorMapReplaceAddress", status)
        for word, config, function, parameters in self._launches:
            words[word] = stream
            if status := self._launch(config, function, parameters, None):
                self._gpu.driver.check("cuLaunchKernelEx", status)

    def _pack(self, source: Source) -> tuple[int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p]:
        call, base, places = source.call, self._image.ctypes.data, []
        assert call.cluster is None, "a plan's kernels name their own clusters"
        for argument in call.arguments:
            data = argument_bytes(argument, self._gpu.device.capability).tobytes()
            places.append(at := self._append(data, HOST_ALIGNMENT if len(data) == SIZE else _WORD))
            if isinstance(argument, TensorMap) and argument.buffer:
                held = ctypes.c_uint64(argument.address)
                self._maps.append((ctypes.c_void_p(base + at), *source.buffers[argument.buffer], held))
            elif isinstance(argument, Scalar) and argument.buffer:
                self._pointers.append((at // _WORD, *source.buffers[argument.buffer]))
            elif isinstance(argument, Scalar) and argument.symbol in source.scalars:
                self._scalars.append((at // self._floats.itemsize, source.scalars.index(argument.symbol)))
        parameters = self._append(struct.pack(f"<{len(places)}Q", *(base + at for at in places)))
        early = call.dependent and self._gpu.driver.starts_early
        attributes = base + self._append(_MAY_START_EARLY) if early else 0
        config = self._append(_CONFIG.pack(*call.grid, *call.block, call.shared, 0, attributes, early))
        function = int(self._gpu.device.function(source.module, call))
        pointer = ctypes.c_void_p
        return (config + _STREAM_AT) // _WORD, pointer(base + config), pointer(function), pointer(base + parameters)

    def _append(self, data: bytes, alignment: int = _WORD) -> int:
        start = self._used + -self._used % alignment
        self._used = start + len(data)
        self._image.data[start : self._used] = data
        return start
