"""The keys that each op adds to a spec. A module is named for its op, and loaded when a spec asks for it."""

from importlib import import_module

from ptxgen.spec.keys import OpKeys

OPS = ("gemm", "grouped_gemm", "q4k_gemv")


def keys_of(op: str) -> OpKeys:
    keys: OpKeys = import_module(f"{__name__}.{op}").KEYS
    return keys
