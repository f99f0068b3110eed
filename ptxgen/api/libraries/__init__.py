"""The kinds of array that the calls take. None of their libraries is imported unless the caller already has."""

import sys
from functools import lru_cache

import numpy as np

from ptxgen.api.libraries.base import Library
from ptxgen.api.libraries.exchange import Exchange
from ptxgen.api.libraries.native import CuPy, NumPy
from ptxgen.api.libraries.pytorch import PyTorch
from ptxgen.errors import InputError


@lru_cache(maxsize=256)
def library_of(types: tuple[type, ...]) -> Library:
    """The one that all the arrays belong to. A mixture goes through the protocols that libraries share."""
    given = [each for each in types if each is not type(None)]
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if (masked := sys.modules.get("numpy.ma")) and any(issubclass(each, masked.MaskedArray) for each in given):
        raise InputError("an array has a mask, which a product cannot honour; fill it first")
    if all(issubclass(each, np.ndarray) for each in given):
        return NumPy()
    if torch and all(issubclass(each, torch.Tensor) for each in given):
        return PyTorch(torch)
    if cupy and all(issubclass(each, cupy.ndarray) for each in given):
        return CuPy(cupy)
    return Exchange()
