"""Gives arguments that a model wrote as text the types that the tool's schema asks for.

A value that cannot take such a type is left as it is, for the tool's validation to report.
"""

import ast
import json
import warnings
from typing import Any

from rxllm.protocol.arguments import parse_leniently
from rxllm.protocol.json import JSON_TYPES, JsonError, dumps, referenced

Schema = dict[str, Any]

_MOST_REFERENCES = 8  # followed in a row, since a schema may refer to itself
PYTHON_ERRORS = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)


class Untyped(str):
    """A value from a format that writes strings without quotes, so that it may stand for any type."""


def python_expression(text: str) -> ast.expr:
    with warnings.catch_warnings(action="ignore"):  # a stray backslash would print one
        return ast.parse(text.strip(), mode="eval").body


def python_value(node: ast.expr) -> Any:
    """A literal as JSON data. Models mix in JSON's own `true`, `false` and `null`."""
    if isinstance(node, ast.Name):
        return parse_leniently(node.id)
    return parse_leniently(json.dumps(ast.literal_eval(node), allow_nan=False))


def parsed(text: str) -> Any:
    """The JSON value or Python literal that `text` spells, or else the text."""
    try:
        return parse_leniently(text)
    except JsonError:
        try:
            return python_value(python_expression(text))
        except (JsonError, *PYTHON_ERRORS):
            return str(text)


def typed(value: Any, schema: Any, root: Schema) -> Any:
    """The value with the types that `schema` asks for. References are looked up in `root`."""
    choices = _choices(schema, root)
    types = {name for choice in choices for name in _types(choice)}
    if isinstance(value, str):
        value = _from_text(value, types)
    elif types - {"null"} == {"string"} and value is not None:
        return dumps(value).decode()
    if isinstance(value, float) and value.is_integer() and "integer" in types and "number" not in types:
        return int(value)
    if isinstance(value, list):
        items = next((choice["items"] for choice in choices if "items" in choice), None)
        return [typed(item, items, root) for item in value]
    if isinstance(value, dict):
        return {key: typed(item, _property(choices, key), root) for key, item in value.items()}
    return value


def _from_text(text: str, types: set[str]) -> Any:
    is_untyped = type(text) is Untyped
    if "string" in types:
        return None if is_untyped and "null" in types and text in ("null", "None") else str(text)
    if not types and not is_untyped:
        return text
    value = parsed(str(text))
    numbers = {"integer", "number"}
    fitting = types | numbers if types & numbers else types
    return value if not types or JSON_TYPES[type(value)] in fitting else str(text)


def _choices(schema: Any, root: Schema, depth: int = 0) -> list[Schema]:
    """The schema, and those that it refers to or is a union of."""
    if not isinstance(schema, dict) or depth > _MOST_REFERENCES:
        return []
    others = [each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key) or ()]
    if isinstance(reference := schema.get("$ref"), str):
        others.append(referenced(root, reference))
    return [schema, *(choice for each in others for choice in _choices(each, root, depth + 1))]


def _types(schema: Schema) -> list[str]:
    if named := schema.get("type"):
        return [named] if isinstance(named, str) else list(named)
    values = [schema["const"]] if "const" in schema else schema.get("enum") or ()
    return [JSON_TYPES.get(type(value), "string") for value in values]


def _property(choices: list[Schema], key: str) -> Any:
    named = [choice["properties"][key] for choice in choices if key in (choice.get("properties") or ())]
    return {"anyOf": named or [choice.get("additionalProperties") for choice in choices]}
