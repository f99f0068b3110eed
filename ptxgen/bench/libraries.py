"""Calling NVIDIA's cuBLAS and cuBLASLt through ctypes, so that neither is a dependency."""

import ctypes
import os
import sys
from ctypes import c_int, c_int64, c_size_t, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from ptxgen.cuda.driver import Driver
from ptxgen.errors import DeviceError, Unavailable

_STATUSES = {1: "NOT_INITIALIZED", 3: "ALLOC_FAILED", 7: "INVALID_VALUE", 8: "ARCH_MISMATCH", 11: "MAPPING_ERROR"}
_STATUSES |= {13: "EXECUTION_FAILED", 14: "INTERNAL_ERROR", 15: "NOT_SUPPORTED"}
_NOT_SUPPORTED = 15

_MATRIX = [c_void_p, c_int, c_int]  # its address, type and leading dimension
_SET_ATTRIBUTE = [c_void_p, c_int, c_void_p, c_size_t]
# From cublas_api.h and cublasLt.h. Each returns a status.
_PARAMETERS: dict[str, list[Any]] = {
    "cublasCreate_v2": [c_void_p],
    "cublasGetVersion_v2": [c_void_p, c_void_p],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetMathMode": [c_void_p, c_int],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasGemmEx": [c_void_p, *[c_int] * 5, c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, c_int, c_int],
    "cublasGemmStridedBatchedEx": [
        *(c_void_p, *[c_int] * 5, c_void_p, *_MATRIX, c_int64, *_MATRIX, c_int64),
        *(c_void_p, *_MATRIX, c_int64, c_int, c_int, c_int),
    ],
    "cublasLtCreate": [c_void_p],
    "cublasLtGetProperty": [c_int, c_void_p],
    "cublasLtMatrixLayoutCreate": [c_void_p, c_int, c_uint64, c_uint64, c_int64],
    "cublasLtMatrixLayoutSetAttribute": _SET_ATTRIBUTE,
    "cublasLtMatrixLayoutDestroy": [c_void_p],
    "cublasLtMatmulDescCreate": [c_void_p, c_int, c_int],
    "cublasLtMatmulDescSetAttribute": _SET_ATTRIBUTE,
    "cublasLtMatmulDescDestroy": [c_void_p],
    "cublasLtMatmulPreferenceCreate": [c_void_p],
    "cublasLtMatmulPreferenceSetAttribute": _SET_ATTRIBUTE,
    "cublasLtMatmulPreferenceDestroy": [c_void_p],
    "cublasLtMatmulAlgoGetHeuristic": [*[c_void_p] * 7, c_int, c_void_p, c_void_p],
    "cublasLtMatmul": [*[c_void_p] * 14, c_size_t, c_void_p],
}


class Library:
    def __init__(self, functions: Any) -> None:
        self._functions = functions

    def call(self, name: str, *arguments: Any) -> None:
        function = getattr(self._functions, name)
        function.argtypes, function.restype = _PARAMETERS[name], c_int
        if status := function(*arguments):
            error = Unavailable if status == _NOT_SUPPORTED else DeviceError
            raise error(f"{name} failed: CUBLAS_STATUS_{_STATUSES.get(status, status)}")

    def create(self, name: str, *arguments: Any) -> c_void_p:
        """For a call whose first parameter receives a handle."""
        handle = c_void_p()
        self.call(name, ctypes.byref(handle), *arguments)
        return handle

    def integer(self, name: str, *arguments: Any) -> int:
        """For a call whose last parameter receives an int."""
        result = c_int()
        self.call(name, *arguments, ctypes.byref(result))
        return result.value


@cache
def library(name: str) -> Library:
    return Library(_open(name))


def _open(name: str) -> Any:
    """`$PTXGEN_CUBLAS` or `$PTXGEN_CUBLASLT` if set ("none" for no library), else a wheel's or a toolkit's."""
    variable = f"PTXGEN_{name.upper()}"
    path = os.environ.get(variable)
    if path and path.lower() == "none":
        raise Unavailable(f"{variable} is none")
    try:
        return ctypes.CDLL(path or _find(name))
    except (ImportError, OSError, RuntimeError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise Unavailable(f"lib{name} cannot be loaded; {install_command()} ({reason})") from None


def _find(name: str) -> str:
    """A CUDA 12 driver cannot run cuBLAS 13, which may be installed too and would then be the one found."""
    if not _driver_is_cuda_12():
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return load_nvidia_dynamic_lib(name).abs_path or f"lib{name}.so.13"
    folders = [Path(entry, "nvidia", "cublas", "lib") for entry in sys.path if entry]
    folders += [Path(home, "lib64") for key in ("CUDA_HOME", "CUDA_PATH") if (home := os.environ.get(key))]
    file = f"lib{name}.so.12"
    return next((str(folder / file) for folder in folders if (folder / file).is_file()), file)


def install_command() -> str:
    return f"pip install nvidia-cublas{'-cu12' if _driver_is_cuda_12() else ''}"


def _driver_is_cuda_12() -> bool:
    try:
        return Driver().cuda[0] == 12
    except DeviceError:
        return False
