"""JSON Schemas of Python types, in a form that every provider takes, and values of those types from JSON."""

from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import msgspec

from rxllm.protocol.json import JSON_TYPES, dumps

Schema = dict[str, Any]


class CustomType(type):
    """Stands in for a type that msgspec cannot handle, and brings its own schema and conversion."""

    schema: Schema
    convert: Callable[[Any], Any]

    def __instancecheck__(cls, value: object) -> bool:
        # msgspec checks that a converted value is an instance of the stand-in, which has no instances.
        return True


def custom_type(schema: Schema, convert: Callable[[Any], Any]) -> CustomType:
    """A type with this schema, whose values `convert` makes from JSON."""
    return CustomType("Value", (), {"schema": schema, "convert": convert})


def pydantic_type(kind: Any) -> CustomType:
    """A type that pydantic describes and validates."""
    from pydantic import TypeAdapter

    adapter = TypeAdapter(kind)
    return custom_type(inlined(adapter.json_schema()), lambda value: adapter.validate_json(dumps(value)))


def schema_of(kind: Any) -> Schema:
    """The schema of a type, with its references written out, since not every provider follows them."""
    schema: Schema = _portable(inlined(msgspec.json.schema(kind, schema_hook=_foreign_schema)))
    return schema


def from_json_value(value: Any, kind: Any) -> Any:
    """`value` as an instance of a type from `described`. A type's own validator may raise anything."""
    return msgspec.convert(value, kind, strict=False, dec_hook=_foreign_value)


def _foreign_schema(kind: type) -> Schema:
    if isinstance(kind, CustomType):
        return kind.schema
    if hasattr(kind, "__get_pydantic_core_schema__"):
        return pydantic_type(kind).schema
    if issubclass(kind, PurePath):
        return {"type": "string"}
    raise NotImplementedError


def _foreign_value(kind: type, value: Any) -> Any:
    if isinstance(kind, CustomType):
        return kind.convert(value)
    if isinstance(value, kind):
        return value
    return kind.model_validate_json(dumps(value)) if hasattr(kind, "model_validate_json") else kind(value)


def _portable(schema: Any) -> Any:
    """Spells out what JSON Schema lets us omit and some providers demand. It accepts the same values."""
    if not isinstance(schema, dict):
        return schema
    node = dict(schema)
    for key in node.keys() & {"properties", "patternProperties", "$defs"}:
        node[key] = {name: _portable(each) for name, each in node[key].items()}
    for key in node.keys() & {"anyOf", "oneOf", "allOf", "prefixItems"}:
        node[key] = [_portable(each) for each in node[key]]
    for key in node.keys() & {"items", "additionalProperties"}:
        node[key] = _portable(node[key])
    if "type" not in node and node.keys() & {"enum", "const"}:  # Moonshot refuses an enum with no type
        typed = _enums_by_type(node.pop("enum", None) or [node.pop("const")])
        node |= _any_of(typed)
    if node.get("type") == "array" and not isinstance(node.get("items"), dict):  # OpenAI needs `items`
        places = node.get("prefixItems", [])
        if node.get("items") is False:
            node["maxItems"] = len(places)
        node["items"] = _any_of(places) if places and "maxItems" in node else {}
    if node.get("type") == "object" and "properties" not in node:  # OpenAI needs `properties`
        # Without `additionalProperties`, a wire would take it for an object that must be empty.
        node |= {"properties": {}, "additionalProperties": node.get("additionalProperties", True)}
    return node


def _enums_by_type(values: list[Any]) -> list[Schema]:
    groups: dict[str, list[Any]] = {}
    for value in values:
        groups.setdefault(JSON_TYPES[type(value)], []).append(value)
    return [
        {"type": kind} if kind == "null" else {"type": kind, "enum": each} for kind, each in groups.items()
    ]


def _any_of(choices: list[Schema]) -> Schema:
    distinct = list({dumps(choice): choice for choice in choices}.values())
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def inlined(schema: Schema) -> Schema:
    """Writes references out. That is impossible for a recursive type, whose definition moves to the root."""
    definitions: dict[str, Any] = {}
    recursive: list[str] = []

    def visit(node: Any, inside: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [visit(item, inside) for item in node]
        if not isinstance(node, dict):
            return node
        definitions.update(node.get("$defs", {}))
        rest = {key: visit(value, inside) for key, value in node.items() if not _is_dropped(key, value)}
        if not isinstance(reference := rest.get("$ref"), str):
            return rest
        name = reference.rpartition("/")[2]
        if name in inside:
            recursive.append(name)
            return rest
        del rest["$ref"]
        return visit(definitions[name], (*inside, name)) | rest

    result: dict[str, Any] = visit(schema, ())
    for name in recursive:  # `visit` may add more names
        if name not in result.setdefault("$defs", {}):
            result["$defs"][name] = visit(definitions[name], (name,))
    return result


def _is_dropped(key: str, value: Any) -> bool:
    """Whether a key goes once references are written out. A property that is named "discriminator" stays."""
    return key == "$defs" or (key == "discriminator" and "propertyName" in value)
