"""Passing values that have no mistake without jsonschema, whose import would be a fifth of `emit`'s time.

It refuses nothing: a value that it cannot vouch for, or a keyword that it does not know, is left to jsonschema.
"""

from typing import Any

from ptxgen.common.documents.values import Schema, types_of

_TYPE_NAMES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", float: "number"}
_NOTES = ("title", "description")


def plainly_fits(value: Any, schema: Schema) -> bool:
    kind = _TYPE_NAMES.get(type(value))
    return kind is not None and all(_holds(value, kind, keyword, schema) for keyword in schema)


def _holds(value: Any, kind: str, keyword: str, schema: Schema) -> bool:
    rule = schema[keyword]
    match keyword:
        case "type":
            return kind in types_of(schema) or (kind == "integer" and "number" in types_of(schema))
        case "enum":
            return any(type(each) is type(value) and each == value for each in rule)
        case "minimum" | "maximum":
            return kind not in ("integer", "number") or bool(value >= rule if keyword == "minimum" else value <= rule)
        case "minLength" | "maxLength":
            return kind != "string" or bool(len(value) >= rule if keyword == "minLength" else len(value) <= rule)
        case "minItems" | "maxItems":
            return kind != "array" or bool(len(value) >= rule if keyword == "minItems" else len(value) <= rule)
        case "items":
            return kind != "array" or all(plainly_fits(item, rule) for item in value)
        case "required":
            return kind != "object" or all(name in value for name in rule)
        case "properties":
            return kind != "object" or all(plainly_fits(value[name], rule[name]) for name in value if name in rule)
        case "additionalProperties":
            others = [name for name in value if name not in schema.get("properties", {})] if kind == "object" else []
            return all(rule and plainly_fits(value[name], rule) for name in others)
        case "if":
            return rule == {"type": "string"} and (kind != "string" or plainly_fits(value, schema["then"]))
    return keyword in (*_NOTES, "then") or keyword.startswith("x-")
