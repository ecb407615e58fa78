"""The subset of JSON Schema that constrained decoding takes: closed objects, and few other keywords.

A constraint outside it moves into the description, where the model still reads it. A shape outside it (a map,
a tuple, any value, a type that holds itself) has no closed form: forcing one would lose part of the answer.
"""

from typing import Any

from rxllm.protocol.json import dumps

_KEPT = {"type", "enum", "const", "required", "description", "title"}
_SHAPES = {"type", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


class _OpenShapeError(Exception):
    pass


def closed_schema(schema: dict[str, Any], *, optional_fields: bool) -> dict[str, Any] | None:
    """With `optional_fields` false, as OpenAI demands, an object that has one has no closed form either."""
    definitions = {**schema.get("definitions", {}), **schema.get("$defs", {})}

    def close(node: Any, inside: tuple[str, ...]) -> dict[str, Any]:
        if not isinstance(node, dict) or _SHAPES.isdisjoint(node) or node.keys() & {"allOf", "prefixItems"}:
            raise _OpenShapeError
        rest = {key: value for key, value in node.items() if key not in ("$defs", "definitions", "$schema")}
        if reference := rest.pop("$ref", None):
            name = reference.rpartition("/")[2]
            if name in inside or not isinstance(definitions.get(name), dict):
                raise _OpenShapeError
            return close(definitions[name] | rest, (*inside, name))
        closed = {key: rest.pop(key) for key in list(rest) if _is_kept(key, rest[key])}
        kinds = node.get("type", ())
        if choices := rest.pop("anyOf", None) or rest.pop("oneOf", None):
            closed["anyOf"] = [close(choice, inside) for choice in choices]
        if "array" in kinds:
            closed["items"] = close(rest.pop("items", None), inside)
        if "object" in kinds:
            properties, others = rest.pop("properties", None), rest.pop("additionalProperties", None)
            is_map = others not in (None, False) or (properties is None and others is None)
            has_optional = not set(properties or ()) <= set(node.get("required", ()))
            if is_map or "patternProperties" in rest or (has_optional and not optional_fields):
                raise _OpenShapeError
            closed["properties"] = {name: close(each, inside) for name, each in (properties or {}).items()}
            closed["additionalProperties"] = False
        if rest:
            closed["description"] = f"{closed.get('description', '')} {dumps(rest).decode()}".lstrip()
        return closed

    try:
        return close(schema, ())
    except _OpenShapeError:
        return None


def _is_kept(key: str, value: Any) -> bool:
    return key in _KEPT or (key == "format" and value in _FORMATS)
