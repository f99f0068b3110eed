"""The result of a call whose arrays are of a library that ptxgen cannot allocate from."""

import math
from typing import Any

import numpy as np

from ptxgen.api.libraries import dlpack
from ptxgen.cuda.borrowed_context import LEGACY_STREAM, Memory, Stream, borrowed_context
from ptxgen.dtypes import DType
from ptxgen.plan.arrays import Array, array_dtype

_NO_ORDERING = -1  # DLPack's stream for a consumer that sees to it itself


class DeviceArray:
    """Row-major memory on a GPU. Any library takes it with no copy, by `from_dlpack` or the CUDA array interface.

    Its work is ordered on a stream of its own, since the caller's may be destroyed before the array is.
    """

    def __init__(self, shape: tuple[int, ...], dtype: DType, device: int) -> None:
        self.shape, self.dtype, self._element = shape, array_dtype(dtype), dtype
        self._gpu = borrowed_context(device)
        self._memory, self._stream = Memory(self._gpu, math.prod(shape) * dtype.size), Stream(self._gpu)
        self.address, self.stream = self._memory.address, self._stream.handle

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        data = {"data": (self.address, False), "strides": None, "stream": self.stream}
        return {"version": 3, "shape": self.shape, "typestr": self.dtype.str, **data}

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._gpu.device.ordinal

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a DeviceArray is shared where it is, and never copied")
        if (theirs := stream or LEGACY_STREAM) not in (_NO_ORDERING, self.stream):
            self._gpu.order(self.stream, theirs)
        return dlpack.export(self, self.address, self.shape, self._element, self._gpu.device.ordinal, max_version)

    def to_numpy(self) -> Array:
        """A copy on the host, once the call that made it has ended."""
        self._gpu.wait(self.stream)
        with self._gpu.beside_captures():
            data = self._gpu.device.download(self.address, math.prod(self.shape) * self.dtype.itemsize)
        return np.ndarray(self.shape, self.dtype, data)

    def __repr__(self) -> str:
        return f"DeviceArray({list(self.shape)}, {self.dtype}, cuda:{self._gpu.device.ordinal})"
