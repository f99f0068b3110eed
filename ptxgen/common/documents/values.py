"""From YAML's nodes to values.

The schema, not YAML 1.1, says what a scalar means: `064` is 64, `1e-3` is a number, and a name may be `no`.
What does not convert stays text, for validation to report.
"""

import math
import re
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, TypeAlias

import yaml

Key: TypeAlias = tuple[str | int, ...]
Schema: TypeAlias = Mapping[str, Any]
Spelling: TypeAlias = Callable[[str], str]
_Entries: TypeAlias = dict[str, tuple[yaml.Node, yaml.Node]]  # by name: the key's node and the value's

MAX_DEPTH, MAX_VALUES, MAX_TEXT = 20, 100_000, 4_000_000  # after aliases are expanded
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
NUMBER = re.compile(r"[-+]?(\d+(_\d+)*(\.\d*)?|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
SIZES = re.compile(r"\d{1,9}(\s*[xX\u00d7]\s*\d{1,9})+", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}\.000")  # 4.000 is four thousand in many countries
_YAML_TAG = "tag:yaml.org,2002:"
# Tags that leave a value what it seems, with those that Python's yaml.dump writes. Another asks for work to be done.
_PLAIN_TAG = re.compile(
    _YAML_TAG
    + r"(seq|o?map|merge|null|timestamp|(python/)?(str|unicode|int|long|float|bool|list|tuple|dict|object:.*))"
)


class Unreadable(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def types_of(schema: Schema) -> list[str]:
    declared = schema.get("type", [])
    return [declared] if isinstance(declared, str) else list(declared)


class Reader:
    def __init__(self, spelling: Spelling) -> None:
        self.lines: dict[Key, int] = {}
        self.problems: dict[tuple[int, str], None] = {}  # each once, however many aliases repeat it
        self._spelling, self._count, self._characters = spelling, 0, 0

    def read(self, node: yaml.Node, schema: Schema, key: Key) -> Any:
        self._visit(node, len(key))
        self.lines.setdefault(key, _line(node))
        if isinstance(node, yaml.SequenceNode):
            self._check_commas(node, schema)
            return [self.read(item, schema.get("items", {}), (*key, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.ScalarNode):
            if node.tag == f"{_YAML_TAG}null" or (node.style is None and node.value.lower() in ("", "~", "null")):
                return {} if key and types_of(schema)[:1] == ["object"] and schema.get("x-may-be-empty") else None
            return self._scalar(_text(node), schema)
        values = {}
        properties, others = schema.get("properties", {}), schema.get("additionalProperties")
        for name, (name_node, value) in self._entries(node, fold_case=bool(properties), depth=len(key)).items():
            self.lines[*key, name] = _line(name_node)
            values[name] = self.read(value, properties.get(name) or others or {}, (*key, name))
        return values

    def top_level(self, root: yaml.Node | None) -> dict[str, str]:
        """The text of each key that has a plain value."""
        entries = self._entries(root, fold_case=True, depth=0) if isinstance(root, yaml.MappingNode) else {}
        return {name: value.value for name, (_, value) in entries.items() if isinstance(value, yaml.ScalarNode)}

    def _visit(self, node: yaml.Node, depth: int) -> None:
        self._count += 1
        self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if depth > MAX_DEPTH:
            raise Unreadable(_line(node), f"values are nested more than {MAX_DEPTH} deep, or an alias holds itself")
        if self._count > MAX_VALUES:
            raise Unreadable(_line(node), f"the file expands to more than {MAX_VALUES:,} values")
        if self._characters > MAX_TEXT:
            raise Unreadable(_line(node), f"the file expands to more than {MAX_TEXT:,} characters")
        if not _PLAIN_TAG.fullmatch(node.tag):
            tag = node.tag.replace(_YAML_TAG, "!!")[:60]
            raise Unreadable(
                _line(node), f"the tag {tag} is not known; write the value itself, or quote it if it is text"
            )

    def _blame(self, node: yaml.Node, message: str) -> None:
        self.problems[_line(node), message] = None

    def _check_commas(self, node: yaml.Node, schema: Schema) -> None:
        """`[1,024]` is one number or two, in a list of any length whose items may be that large."""
        most = schema.get("items", {}).get("maximum", 0) if schema.get("minItems") != schema.get("maxItems") else 0
        for first, second in pairwise(node.value if most >= 1000 else ()):
            if isinstance(first.value, str) and isinstance(second.value, str):
                written = f"{first.value[:4]},{second.value[:4]}"
                if second.start_mark.index == first.end_mark.index + 1 and re.fullmatch(r"\d{1,3},0\d\d", written):
                    self._blame(
                        first, f"{written} may be one number or two; leave out the comma, or put a space after it"
                    )

    def _entries(self, node: yaml.Node, fold_case: bool, depth: int) -> _Entries:
        """A mapping's own entries, over those merged in with `<<`."""
        own: _Entries = {}
        merged: _Entries = {}
        repeats = []
        for name_node, value in node.value:
            self._visit(name_node, depth)
            if not isinstance(name_node, yaml.ScalarNode):
                self._blame(name_node, "a key must be a plain name")
            elif name_node.value == "<<":
                more = self._merged(name_node, value, fold_case, depth)
                repeats += [(name, name_node) for name in more if merged.setdefault(name, more[name]) != more[name]]
            elif (name := _text(name_node).strip().lower() if fold_case else _text(name_node)) in own:
                self._blame(name_node, f"{name!r} is already set on line {_line(own[name][0])}")
            else:
                own[name] = name_node, value
        for name, name_node in (each for each in repeats if each[0] not in own):  # readers of YAML differ on which wins
            self._blame(name_node, f"an earlier << already sets {name!r}; list both in one, where the first wins")
        return merged | own

    def _merged(self, name_node: yaml.Node, sources: yaml.Node, fold_case: bool, depth: int) -> _Entries:
        merged: _Entries = {}
        for source in sources.value if isinstance(sources, yaml.SequenceNode) else [sources]:
            self._visit(source, depth)
            if not isinstance(source, yaml.MappingNode):
                self._blame(name_node, "<< merges in mappings only")
                continue
            for name, entry in self._entries(source, fold_case, depth + 1).items():
                merged.setdefault(name, entry)
        return merged

    def _scalar(self, text: str, schema: Schema) -> Any:
        types, bare = types_of(schema), text.strip()
        if "integer" in types and (whole := _integer(bare)) is not None:
            return whole
        if "number" in types and NUMBER.fullmatch(bare) and math.isfinite(float(bare)):
            return float(bare)
        if "boolean" in types:
            return BOOLEANS.get(bare.lower(), text)
        if schema.get("x-sizes") and SIZES.fullmatch(bare):
            return [int(size) for size in re.findall(r"\d+", bare)]
        if (listed := schema.get("enum") or schema.get("then", {}).get("enum")) is None:
            return text
        # A synonym counts only where its meaning is listed: `single` is a routing as well as a name for f32.
        return next((word for word in (bare.lower(), self._spelling(bare)) if word in listed), bare)


def _line(node: yaml.Node) -> int:
    return node.start_mark.line + 1


def _text(node: yaml.ScalarNode) -> str:
    """JSON escapes a character beyond U+FFFF as two halves, which PyYAML leaves apart."""
    return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _integer(text: str) -> int | None:
    if re.fullmatch(r"0[xX][0-9a-fA-F]{1,16}", text):
        return int(text, 16)
    if len(text) > 40 or not NUMBER.fullmatch(text) or _GROUPED.fullmatch(text):
        return None
    if text.isdigit():
        return int(text)
    from decimal import Decimal  # exact where a float is not, and slow to import

    number = Decimal(text)
    return int(number) if number == number.to_integral_value() else None
