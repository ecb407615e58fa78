"""The subset of JSON Schema that constrained decoding takes: closed objects, and few other keywords.

A constraint outside it moves into the description, where the model still reads it. A shape outside it (a map,
a tuple, any value, a type that holds itself) has no closed form: forcing one would lose part of the answer.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from rxllm.wires.portable_schema import Schema, described, is_plain_object

_KEPT = {"type", "enum", "const", "required", "description", "title"}
_SHAPES = {"type", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_MOST_NODES = 5000  # OpenAI's limit on fields. Written out, nested definitions can grow exponentially.

# What Claude compiles, over all the strict schemas of one request.
_CLAUDE_LIMITS = {
    "standard": {"tools": 20, "optional": 24, "unions": 16},
    "raised": {"tools": 256},
}


class _OpenShapeError(Exception):
    pass


def closed_schema(schema: Schema, *, optional_fields: bool, inline: bool = True) -> Schema | None:
    """The closed form of a schema, or `None` if it has none.

    Args:
        schema: Any JSON Schema.
        optional_fields: Whether the API takes them. If not, every field is required, and one that was
            optional and has no default may be null, which validation reads as left out.
        inline: Whether to write each definition out wherever it is used.
    """
    closer = _Closer(schema, optional_fields, inline)
    try:
        closed = closer.close(schema, (), nulls_are_dropped=True)
    except (_OpenShapeError, TypeError, AttributeError):  # the last two: it is no valid schema
        return None
    return closed | {"$defs": closer.shared} if closer.shared else closed


def strict_for_openai(schema: Schema) -> Schema | None:
    """The schema as OpenAI's strict mode takes it, or `None` if it cannot."""
    closed = closed_schema(schema, optional_fields=False)
    return closed if closed and is_plain_object(closed) else None


class ClaudeSchemas:
    """Closes the schemas of one request, for as long as they stay within Claude's limits together."""

    def __init__(self, limits: str) -> None:
        self._limits = _CLAUDE_LIMITS[limits]
        self._used: dict[str, int] = {}

    def close(self, schema: Schema, *, is_tool: bool = False) -> Schema | None:
        """The closed schema, or `None` if it has no closed form or there is no room for it."""
        for inline in (True, False):  # a definition that stays a reference is counted once
            if closed := closed_schema(schema, optional_fields=True, inline=inline):
                used = Counter(self._used) + Counter(_costs(closed)) + Counter(tools=int(is_tool))
                if all(used[name] <= most for name, most in self._limits.items()):
                    self._used = used
                    return closed
        return None


def _costs(node: Schema) -> Iterator[str]:
    if "anyOf" in node or isinstance(node.get("type"), list):
        yield "unions"
    fields = node.get("properties", {})
    yield from ("optional" for name in fields if name not in node.get("required", ()))
    items = [node["items"]] if "items" in node else []
    for child in (*fields.values(), *node.get("$defs", {}).values(), *node.get("anyOf", ()), *items):
        yield from _costs(child)


class _Closer:
    def __init__(self, root: Schema, optional_fields: bool, inline: bool) -> None:
        self._definitions = {**root.get("definitions", {}), **root.get("$defs", {})}
        self._optional_fields, self._inline = optional_fields, inline
        self._nodes = 0
        self.shared: dict[str, Schema] = {}

    def close(self, node: Any, inside: tuple[str, ...], nulls_are_dropped: bool) -> Schema:
        """The closed form of one node.

        `inside` names the definitions around it. `nulls_are_dropped` says whether validation will read a
        null here as a field that was left out.
        """
        self._nodes += 1
        if not isinstance(node, dict) or _SHAPES.isdisjoint(node) or self._nodes > _MOST_NODES:
            raise _OpenShapeError
        if "allOf" in node or "prefixItems" in node:
            raise _OpenShapeError
        rest = {key: value for key, value in node.items() if key not in ("$defs", "definitions", "$schema")}
        if reference := rest.pop("$ref", None):
            return self._reference(reference.rpartition("/")[2], rest, inside, nulls_are_dropped)
        closed = {key: rest.pop(key) for key in list(rest) if _is_kept(key, rest[key])}
        kinds = node["type"] if isinstance(node.get("type"), str | list) else ()
        if choices := rest.pop("anyOf", None) or rest.pop("oneOf", None):
            # Validation cannot tell which of several objects a null was written for.
            is_clear = sum(choice != {"type": "null"} for choice in choices) == 1
            closed["anyOf"] = [self.close(each, inside, nulls_are_dropped and is_clear) for each in choices]
        if "array" in kinds:
            closed["items"] = self.close(rest.pop("items", None), inside, nulls_are_dropped)
        if "object" in kinds:
            fields, others = rest.pop("properties", None), rest.pop("additionalProperties", None)
            is_map = others not in (None, False) or "patternProperties" in rest
            is_any_object = fields is None and others is None
            if is_map or is_any_object:
                raise _OpenShapeError
            closed |= self._object(fields or {}, node.get("required", ()), inside, nulls_are_dropped)
        return described(closed, rest)

    def _reference(
        self, name: str, beside: Schema, inside: tuple[str, ...], nulls_are_dropped: bool
    ) -> Schema:
        if name in inside or not isinstance(definition := self._definitions.get(name), dict):
            raise _OpenShapeError
        if self._inline:
            return self.close(definition | beside, (*inside, name), nulls_are_dropped)
        if name not in self.shared:
            self.shared[name] = self.close(definition, (*inside, name), nulls_are_dropped)
        words = {"description": beside.pop("description")} if "description" in beside else {}
        return described({"$ref": f"#/$defs/{name}", **words}, beside)

    def _object(
        self, fields: Schema, required: Any, inside: tuple[str, ...], nulls_are_dropped: bool
    ) -> Schema:
        if not fields.keys() >= set(required):
            raise _OpenShapeError
        closed = {name: self.close(field, inside, nulls_are_dropped) for name, field in fields.items()}
        if self._optional_fields:
            return {"properties": closed, "additionalProperties": False}
        for name, field in fields.items():
            if nulls_are_dropped and name not in required and "default" not in field:
                closed[name] = _or_null(closed[name])
        return {"properties": closed, "additionalProperties": False, "required": list(closed)}


def _or_null(field: Schema) -> Schema:
    if any("null" in choice.get("type", ()) for choice in field.get("anyOf", [field])):
        return field
    return {"anyOf": [field, {"type": "null"}]}


def _is_kept(key: str, value: Any) -> bool:
    return key in _KEPT or (key == "format" and value in _FORMATS)
