"""`ptxgen.call`."""

import json
from typing import Any

from ptxgen.api.any_op import MOST_TENSORS, run_op
from ptxgen.api.options import CallOptions
from ptxgen.api.torch_op import needs_torch_op
from ptxgen.dtypes import DTYPES


def call(op: str, *arrays: Any, out: Any = None, **keywords: Any) -> Any:
    """The output of the op of that name, from its inputs in the order of its `tensors`.

    A keyword is one of the op's keys in a spec, or one of those that every call takes, such as `kernel`.
    """
    call_options: Any = {key: keywords.pop(key) for key in tuple(keywords) if key in CallOptions.__annotations__}
    if arrays and len(arrays) <= MOST_TENSORS and needs_torch_op((*arrays, out)):
        from ptxgen.api import torch_ops

        padded = (*arrays, *[None] * (MOST_TENSORS - len(arrays)), out)
        return torch_ops.call("call", padded, (op, torch_ops.as_text(keywords)), None, call_options)
    return run_op(op, arrays, out, json.dumps(keywords, default=_plain) if keywords else "{}", call_options)


def _plain(value: Any) -> Any:
    """NumPy's numbers, and dtypes by a spec's names for them."""
    if hasattr(value, "item") and not isinstance(value, type):
        return value.item()
    name = getattr(value, "__name__", str(value))
    return next((each.name for each in DTYPES.values() if each.array_name == name and each.kind != "bits"), name)
