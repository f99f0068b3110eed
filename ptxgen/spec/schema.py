"""The JSON Schema of a spec. Its `kernel` and `tune` sections come from the configs of the op's families."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import Field, fields
from functools import cache
from typing import Any

from ptxgen.documents.spelling import DTYPE_SYNONYMS, plain
from ptxgen.documents.values import Schema
from ptxgen.kernels.choice import KINDS, families_of
from ptxgen.kernels.family import expected_form
from ptxgen.ptx.targets import TARGETS, target_name
from ptxgen.spec.keys import MAX_SHAPES as MAX_SHAPES
from ptxgen.spec.keys import choice, count, optional_section, section
from ptxgen.spec.ops import OPS, keys_of

SPEC_FORMAT = 1
SYNONYMS = {
    **DTYPE_SYNONYMS,
    **dict.fromkeys(("tensorcore", "tensor_cores"), "tensor_core"),
    "swish": "silu",
    "gelu_tanh": "gelu",
    "matmul": "gemm",
}


def spelling(word: str) -> str:
    return SYNONYMS.get(plain(word)) or target_name(plain(word))


def op_of(top: Mapping[str, Any]) -> str:
    """The op whose keys a spec has. For a misspelt one it is the nearest, so that no other mistakes follow."""
    written = spelling(str(top.get("op")).strip()[:100])
    if written in OPS:
        return written
    from difflib import get_close_matches

    return next((op for op in OPS if op[:3] == written[:3]), None) or (get_close_matches(written, OPS, 1) or OPS)[0]


def _setting(options: list[Field[Any]]) -> dict[str, Any]:
    """For a key that these families have, each with rules of its own that it checks itself."""
    description = options[0].metadata["description"]
    if isinstance(options[0].default, bool):
        return {"type": "boolean", "description": description}
    number = count(max(option.metadata["most"] for option in options), description, least=1)
    lists = [option.default for option in options if isinstance(option.default, tuple)]
    if not lists:
        return number
    sizes = {"type": "array", "items": number, "minItems": len(lists[0]), "maxItems": len(lists[0])}
    sizes |= {"description": description, "x-sizes": True, "x-expected": expected_form(lists[0])}
    return sizes if len(lists) == len(options) else number | sizes | {"type": ["array", "integer"]}


@cache
def spec_schema(op: str = "gemm") -> Schema:
    families, options = families_of(op), defaultdict[str, list[Field[Any]]](list)
    for family in families.values():
        for option in fields(family.config):
            options[option.name].append(option)
    settings = {"family": choice((*KINDS, *families), "A family of kernels, or a kind to choose among.")}
    settings |= {key: _setting(each) for key, each in options.items()}
    lists = {
        key: {"type": "array", "items": setting, "minItems": 1, "description": f"Values of kernel.{key} to try."}
        for key, setting in settings.items()
    }
    name = {"type": "string", "minLength": 1, "maxLength": 200, "x-expected": "text of 1 to 200 characters"}
    top = {
        "format": {"type": "integer", "minimum": 1, "description": "The version of the spec format; 1 unless given."},
        "name": name | {"description": "Names the output files; the spec file's stem unless given."},
        "op": choice(OPS, "What to compute."),
        "target": choice(TARGETS, "The GPU architecture; sm_80 unless given, or for `ptxgen tune` the GPU's."),
        **keys_of(op).properties,
        "kernel": optional_section(settings, "How to compute it. A cost model chooses whatever is left out."),
        "tune": optional_section(lists, "Values of kernel's keys for `ptxgen tune` to try."),
        "$schema": {"type": "string", "description": "Where an editor finds this schema; ptxgen ignores it."},
    }
    return section(top, required=["op"], title="ptxgen spec")
