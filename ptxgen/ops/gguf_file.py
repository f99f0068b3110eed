"""Finding Q4_K matrices in a GGUF file. Importing this needs the `gguf` package."""

import struct
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from ptxgen.errors import InputError
from ptxgen.files import printable
from ptxgen.plan.arrays import Array

_Q4_K = gguf.GGMLQuantizationType.Q4_K
_ARRAY, _STRING = gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.STRING
_LISTED = 5  # names, after one that is not in the file


@dataclass(frozen=True)
class Matrix:
    start: int  # bytes into the file
    n: int
    k: int


class _Reader(gguf.GGUFReader):
    """The package's reader, which maps the file. This one notices its end, and steps over arrays of metadata.

    The package makes NumPy views of each of a tokenizer's entries, which takes many seconds for a real model.
    """

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Array:
        if int(offset) + np.dtype(dtype).itemsize * int(count) > len(self.data):
            raise EOFError
        return super()._get(offset, dtype, count, override_order)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> tuple[int, list[Array], list[int], list[Any]]:
        if raw_type == _ARRAY and self.endianess == gguf.GGUFEndian.LITTLE:
            data, end = self.data.data, orig_offs + 12
            kind, count = struct.unpack_from("<IQ", data, orig_offs)
            if kind == _STRING:
                for _ in range(count):
                    end += 8 + struct.unpack_from("<Q", data, end)[0]
                return end - orig_offs, [], [], [_ARRAY]
            if kind in self.gguf_scalar_to_np:
                return 12 + count * np.dtype(self.gguf_scalar_to_np[kind]).itemsize, [], [], [_ARRAY]
        return super()._get_field_parts(orig_offs, raw_type)


class GgufFile:
    """Its table of tensors. None of their data is read."""

    def __init__(self, path: Path) -> None:
        self._name = printable(str(path))
        try:
            self._tensors = {tensor.name: tensor for tensor in self._open(path).tensors}
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"cannot read {self._name}: {error.strerror}") from error
        except (EOFError, struct.error, OverflowError) as error:
            size = f"its {path.stat().st_size:,} bytes are fewer than its header describes"
            raise InputError(f"{self._name} is cut off: {size}; download or copy it again") from error
        except (ValueError, KeyError, IndexError, RecursionError) as error:
            raise InputError(f"cannot read {self._name} as GGUF: {printable(str(error))}") from error

    def _open(self, path: Path) -> _Reader:
        if path.exists() and not path.is_file():
            raise InputError(f"cannot read {self._name}: it is not a regular file")
        with path.open("rb") as file:
            magic = file.read(4)
        if not b"GGUF".startswith(magic):
            raise InputError(f"{self._name} is not a GGUF file: it does not start with 'GGUF'")
        if not magic:
            raise EOFError
        reader = _Reader(path)
        if reader.endianess != gguf.GGUFEndian.LITTLE:
            raise InputError(f"{self._name} is big-endian, and a GPU reads little-endian blocks")
        return reader

    def matrix(self, name: str) -> Matrix:
        if name not in self._tensors:
            raise InputError(f"{self._name} has no tensor {name!r}; {self._way_out(name)}")
        tensor = self._tensors[name]
        if tensor.tensor_type != _Q4_K:
            raise InputError(f"the tensor {name!r} is {tensor.tensor_type.name}, and q4k_gemv takes only Q4_K")
        if len(tensor.shape) != 2:
            raise InputError(f"the tensor {name!r} has the dimensions {tensor.shape.tolist()}, and is not a matrix")
        k, n = tensor.shape.tolist()
        return Matrix(tensor.data_offset, n, k)

    def _way_out(self, name: str) -> str:
        if near := get_close_matches(name, self._tensors, _LISTED):
            return f"the nearest are {', '.join(map(repr, near))}"
        usable = [each for each, tensor in self._tensors.items() if tensor.tensor_type == _Q4_K]
        listed = ", ".join(map(repr, usable[:_LISTED])) + ", ..." * (len(usable) > _LISTED)
        return f"those of Q4_K are {listed}" if usable else "it has none of Q4_K"


def dequantize_q4k(rows: Array) -> Array:
    return gguf.quants.dequantize(rows, _Q4_K)
