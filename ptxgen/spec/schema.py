"""The JSON Schema of a spec. Its `kernel` and `tune` sections come from the families' configs."""

from dataclasses import Field, fields
from functools import cache
from typing import Any

from ptxgen.documents.values import Schema
from ptxgen.kernels.choice import FAMILIES, FAMILY_CHOICES
from ptxgen.ops.gemm import ACTIVATIONS, LAYOUTS, MAX_EXTENT, OUTPUT_DTYPES, SCALES
from ptxgen.ptx.targets import TARGETS, target_name

SPEC_FORMAT = 1
MAX_SHAPES = 256
_INPUT_DTYPES = ("f32", "tf32", "f16", "bf16", "e4m3", "e5m2")
_F32_MAX = 3.4e38
_SYNONYMS = {
    **dict.fromkeys(("fp16", "half", "float16"), "f16"),
    **dict.fromkeys(("fp32", "float", "float32", "single"), "f32"),
    **dict.fromkeys(("fp8_e4m3", "float8_e4m3fn", "e4m3fn"), "e4m3"),
    **dict.fromkeys(("fp8_e5m2", "float8_e5m2"), "e5m2"),
    **dict.fromkeys(("tfloat32", "tensorfloat32"), "tf32"),
    **dict.fromkeys(("tensorcore", "tensor_cores"), "tensor_core"),
    "bfloat16": "bf16",
    "swish": "silu",
    "gelu_tanh": "gelu",
    "matmul": "gemm",
}


def spelling(word: str) -> str:
    plain = word.lower().replace("-", "_").replace(" ", "_")
    return _SYNONYMS.get(plain) or target_name(plain)


def _section(properties: dict[str, Any], **more: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False, **more}


def _optional_section(properties: dict[str, Any]) -> dict[str, Any]:
    return _section(properties) | {"x-may-be-empty": True}


def _choice(choices: Any, description: str) -> dict[str, Any]:
    return {"type": "string", "enum": [str(choice) for choice in choices], "description": description}


def _count(most: int, description: str, least: int = 0) -> dict[str, Any]:
    return {"type": "integer", "minimum": least, "maximum": most, "description": description}


def _setting(option: Field[Any]) -> dict[str, Any]:
    description, most = option.metadata["description"], option.metadata["most"]
    if isinstance(option.default, bool):
        return {"type": "boolean", "description": description}
    if not isinstance(option.default, tuple):
        return _count(most, description, least=1)
    length = len(option.default)
    example = f"{length} numbers, such as {list(option.default)} or {'x'.join(map(str, option.default))}"
    sizes = {"type": "array", "items": _count(most, description, least=1), "minItems": length, "maxItems": length}
    return sizes | {"description": description, "x-sizes": True, "x-expected": example}


def _shape() -> dict[str, Any]:
    keys = {name: _count(MAX_EXTENT, "1024 unless given.") for name in "mnk"}
    keys["batch"] = _count(MAX_EXTENT, "1 unless given.")
    keys |= {f"ld{name}": _count(2**32 - 1, f"Elements from one stored row of {name} to the next.") for name in "abc"}
    keys |= {f"stride_{name}": _count(2**48, f"Elements from one batch of {name} to the next.") for name in "abc"}
    keys["broadcast_b"] = {"type": "boolean", "description": "Every batch uses the same b."}
    for name in ("a", "b", "out"):
        keys[f"{name}_offset"] = _count(2**40, f"Elements from an aligned address to the first of {name}.")
    keys["last_k"] = _count(MAX_EXTENT, "The last batch sums only this much of k.")
    one = _section(keys)
    return one | {"type": ["object", "array"], "items": one, "minItems": 1, "maxItems": MAX_SHAPES}


@cache
def spec_schema() -> Schema:
    settings = {"family": _choice(FAMILY_CHOICES, "A family of kernels, or a kind to choose among.")}
    settings |= {
        option.name: _setting(option) for family in reversed(FAMILIES.values()) for option in fields(family.config)
    }
    lists = {key: {"type": "array", "items": setting, "minItems": 1} for key, setting in settings.items()}
    operand = _choice(_INPUT_DTYPES, "Sums are always f32.")
    dtypes = _section({"a": operand, "b": operand, "out": _choice(OUTPUT_DTYPES, "Follows a unless given.")})
    scalar = {
        "type": "number",
        "minimum": -_F32_MAX,
        "maximum": _F32_MAX,
        "description": "A run-time parameter if named.",
    }
    epilogue = {
        "bias": _choice((*OUTPUT_DTYPES, "none"), "The dtype of a vector of n values."),
        "activation": _choice(ACTIVATIONS, "gelu is the tanh form."),
        "alpha": scalar,
        "beta": scalar,
        "scales": _choice(SCALES, "For FP8: one f32 for each operand, or for each row of a and column of b."),
    }
    name = {"type": "string", "minLength": 1, "maxLength": 200, "x-expected": "text of 1 to 200 characters"}
    top = {
        "format": {"type": "integer", "minimum": 1, "description": "The version of the spec format; 1 unless given."},
        "name": name | {"description": "Names the output files; the spec file's stem unless given."},
        "op": _choice(["gemm"], "What to compute."),
        "target": _choice(TARGETS, "The GPU architecture."),
        "shape": _shape(),
        "dtypes": dtypes | {"type": ["object", "string"], "if": {"type": "string"}, "then": {"enum": operand["enum"]}},
        "layout": _choice(LAYOUTS, "n: a is [m, k] and b is [k, n], row-major. t: stored transposed."),
        "epilogue": _optional_section(epilogue),
        "kernel": _optional_section(settings),
        "tune": _optional_section(lists),
    }
    return _section(top, required=["op"], title="ptxgen spec")
