"""NumPy's view of ptxgen's types."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from ptxgen.dtypes import DType

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]


def array_dtype(dtype: DType) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, dtype.array_name, dtype.array_name))


def npy_dtype(dtype: DType) -> np.dtype[Any]:
    """A `.npy` file holds the types that NumPy lacks as unsigned bits."""
    return np.dtype(f"u{dtype.size}" if hasattr(ml_dtypes, dtype.array_name) else dtype.array_name)
