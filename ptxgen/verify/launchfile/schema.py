"""The JSON Schema of a launch file."""

from typing import Any

from ptxgen.dtypes import DTYPES, FLOATS, INTEGERS, tf32
from ptxgen.plan.plan import PARAMETER_TYPES
from ptxgen.plan.tensor_map import MAX_RANK, SWIZZLES

LAUNCH_FORMAT = 1
BUFFER_TYPES = [dtype.name for dtype in (*FLOATS, *INTEGERS) if dtype != tf32]


def _section(properties: dict[str, Any], *required: str) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False, "required": list(required)}


def _counts(least: int, most_items: int, least_items: int = 1) -> dict[str, Any]:
    item = {"type": "integer", "minimum": least, "maximum": 2**48}
    return {"type": "array", "items": item, "minItems": least_items, "maxItems": most_items}


def _scalar(name: str) -> dict[str, Any]:
    dtype = DTYPES[name]
    if not dtype.is_integer:
        return {"type": "number"}
    low = -(2 ** (dtype.bits - 1)) if dtype.kind == "signed" else 0
    return {"type": "integer", "minimum": low, "maximum": low + 2**dtype.bits - 1}


_TEXT = {"type": "string"}
_HEX = {"type": "string", "pattern": "^( *[0-9a-fA-F]{2})+$", "x-expected": "pairs of hexadecimal digits"}
_DTYPE = {"type": "string", "enum": BUFFER_TYPES}
_BYTES = {"type": "integer", "minimum": 0, "maximum": 2**48}
_EXTENT = _counts(1, 3) | {"type": ["array", "integer"], "minimum": 1}
_MAP_SIZES = {"dims": _counts(0, MAX_RANK), "strides": _counts(0, MAX_RANK, least_items=0), "box": _counts(0, MAX_RANK)}
_SWIZZLE = {"type": "integer", "enum": list(SWIZZLES)}
_TENSOR_MAP = _section(
    {"buffer": _TEXT, "offset": _BYTES, "dtype": _DTYPE, **_MAP_SIZES, "swizzle": _SWIZZLE},
    "buffer",
    "dtype",
    "dims",
    "box",
)
_ARGUMENT = _section(
    {
        "buffer": _TEXT,
        "offset": _BYTES,
        "tensormap": _TENSOR_MAP,
        "bytes": _HEX,
        **{name: _scalar(name) for name in PARAMETER_TYPES},
    }
)
STEP = {
    "entry": _TEXT,
    "grid": _EXTENT,
    "block": _EXTENT,
    "cluster": _EXTENT,
    "dependent": {"type": "boolean"},
    "shared": _BYTES,
    "args": {"type": "array", "items": _ARGUMENT},
}
_BUFFER = _section({"file": _TEXT, "dtype": _DTYPE, "shape": _counts(0, 8, least_items=0)})

SCHEMA = _section(
    {
        "format": {"type": "integer", "minimum": 1, "maximum": LAUNCH_FORMAT},
        "ptx": _TEXT,
        "module": {"type": "integer", "minimum": 1},
        "buffers": {"type": "object", "additionalProperties": _BUFFER, "x-may-be-empty": True},
        "steps": {"type": "array", "items": _section(STEP), "minItems": 1},
        **STEP,
    },
    "ptx",
)
