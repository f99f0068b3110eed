"""Pieces of JSON Schema that every op's keys are made of, and how an op is read from them."""

from collections.abc import Callable, Iterator
from dataclasses import Field, dataclass, fields
from functools import partial
from typing import Any

from ptxgen.common.documents import Document
from ptxgen.common.documents.values import Key
from ptxgen.dtypes import DTYPES, DType
from ptxgen.errors import LaunchError, PluginError
from ptxgen.opdef.family import expected_form
from ptxgen.opdef.op import MAX_EXTENT, Op, Shape

F32_MAX = 3.4e38
MAX_SHAPES = 256
MAX_OUTPUTS = 2**40  # far more than any GPU holds, and few enough tiles for a grid


@dataclass(frozen=True)
class OpKeys:
    """`read` blames the document for what is wrong, and still gives an op and at least one shape."""

    properties: dict[str, Any]
    read: Callable[[Document], tuple[Op, tuple[Shape, ...]]]


def section(properties: dict[str, Any], **more: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "additionalProperties": False, **more}


def optional_section(properties: dict[str, Any], description: str) -> dict[str, Any]:
    return section(properties, description=description) | {"x-may-be-empty": True}


def choice(choices: Any, description: str) -> dict[str, Any]:
    return {"type": "string", "enum": [str(each) for each in choices], "description": description}


def count(most: int, description: str, least: int = 0) -> dict[str, Any]:
    return {"type": "integer", "minimum": least, "maximum": most, "description": description}


def shapes_section(keys: dict[str, Any], **more: Any) -> dict[str, Any]:
    one = section(keys, **more)
    listed = {"type": ["object", "array"], "items": one, "minItems": 1, "maxItems": MAX_SHAPES}
    return one | listed | {"description": "The sizes to verify and tune for, or a list of them."}


def dtypes_section(keys: dict[str, Any]) -> dict[str, Any]:
    """Or one name, which is that of `a`."""
    named = {"type": ["object", "string"], "if": {"type": "string"}, "then": {"enum": keys["a"]["enum"]}}
    return section(keys, description="The types of the operands and of the output, or one name for all.") | named


def sound(document: Document, key: str, default: Any) -> Any:
    return document.values.get(key, default) if document.is_sound(key) else default


def sound_settings(document: Document, key: str) -> dict[str, Any]:
    given = document.values.get(key)
    return {name: given[name] for name in given if document.is_sound(key, name)} if isinstance(given, dict) else {}


def named_dtypes(document: Document) -> dict[str, str]:
    dtypes = sound(document, "dtypes", {})
    return {"a": dtypes} if isinstance(dtypes, str) else dtypes


def listed_shapes(document: Document) -> Iterator[tuple[Key, dict[str, Any]]]:
    """Those that the schema has passed, each with its key."""
    given = document.values.get("shape", {})
    keys: list[Key] = [("shape", index) for index in range(len(given))] if isinstance(given, list) else [("shape",)]
    for key, values in zip(keys, given if isinstance(given, list) else [given], strict=True):
        if document.is_sound(*key):
            yield key, values


def check_outputs(document: Document, key: Key, outputs: int) -> None:
    if outputs > MAX_OUTPUTS:
        document.blame(key, f"the output has {outputs:,} elements; the limit is {MAX_OUTPUTS:,}")


def field_schema(field: Field[Any], least: int = 0) -> dict[str, Any]:
    """For a field of a dataclass, by the type of its default."""
    default, description = field.default, field.metadata.get("description", f"{field.default} unless given.")
    if isinstance(default, bool):
        return {"type": "boolean", "description": description}
    if isinstance(default, str | DType):
        return choice(dict.fromkeys([*field.metadata.get("choices", ()), default]), description)
    if isinstance(default, float):
        return {"type": "number", "minimum": -F32_MAX, "maximum": F32_MAX, "description": description}
    sides = default if isinstance(default, tuple) else (default,)
    if not sides or not all(type(side) is int for side in sides):
        kinds = "a bool, an int, a float, a word, a dtype or a tuple of ints"
        raise PluginError(f"the default of {field.name} must be {kinds}, not {default!r}")
    listed = () if isinstance(default, tuple) else field.metadata.get("choices", ())
    number = count(field.metadata.get("most") or MAX_EXTENT, description, min(least, *sides, *listed))
    if not isinstance(default, tuple):
        return number
    sizes = {"type": "array", "items": number, "minItems": len(sides), "maxItems": len(sides)}
    return sizes | {"description": description, "x-sizes": True, "x-expected": expected_form(default)}


def keys_from_fields(op: type[Op], shape: type[Shape]) -> OpKeys:
    """Each field of the op is a key at the top level, and each field of the shape a key of `shape`."""
    sizes = shapes_section({each.name: field_schema(each) for each in fields(shape)})
    return OpKeys({"shape": sizes} | {each.name: field_schema(each) for each in fields(op)}, partial(_read, op, shape))


def _read(op_class: type[Op], shape_class: type[Shape], document: Document) -> tuple[Op, tuple[Shape, ...]]:
    given = {each.name: sound(document, each.name, None) for each in fields(op_class)}
    op, shapes = op_class(**_field_values(op_class, given)), []
    for key, values in listed_shapes(document):
        shape = shape_class(**_field_values(shape_class, values))
        suited = op.suited_to([shape])
        check_outputs(document, key, suited.output_elements(shape))
        for requirement in (*suited.requirements, *(rule for each in suited.tensors for rule in each.requirements)):
            try:
                requirement.check(suited.sizes(shape))
            except LaunchError as refusal:
                document.blame(key, str(refusal))
        shapes += [shape] * document.is_sound(*key)
    return op, tuple(shapes) or (shape_class(),)


def _field_values(kind: type[Op] | type[Shape], given: dict[str, Any]) -> dict[str, Any]:
    """As the dataclass holds them, from as a spec writes them."""
    present = (each for each in fields(kind) if given.get(each.name) is not None)
    make = {DType: DTYPES.__getitem__}
    return {each.name: make.get(type(each.default), type(each.default))(given[each.name]) for each in present}  # type: ignore[arg-type]
