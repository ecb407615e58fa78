"""Rewrites a JSON Schema into forms that every API takes, without ruling out a value that it allowed.

The user's own schema still checks what the model writes, so a constraint that is only described here holds.
"""

from functools import lru_cache
from typing import Any

from rxllm.protocol.json import dumps, loads

Schema = dict[str, Any]

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_ROOT = (*_COMBINATORS, "enum", "const", "not")
_HOLDS_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_HOLDS_A_LIST = (*_COMBINATORS, "prefixItems")
_HOLDS_ONE = ("items", "additionalProperties")
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def portable_schema(schema: Schema) -> Schema:
    """The schema with `items` in every array and a `type` in every enum. It is shared, so only read it."""
    return _portable(dumps(schema))


def portable_parameters(schema: Schema) -> Schema:
    """The same for a tool's parameters, whose root must also be one plain object with `properties`."""
    root = portable_schema(schema)
    flat = _one_object(root, root, ())
    if "properties" not in flat:
        # With empty `properties` alone, llama.cpp's grammar would allow no argument at all.
        flat |= {"properties": {}, "additionalProperties": flat.get("additionalProperties", True)}
    return flat if root else {"type": "object", "properties": {}}


def is_plain_object(schema: Schema) -> bool:
    """Whether the root is an object, and not a union of them."""
    return schema.get("type") == "object" and schema.keys().isdisjoint(_REFUSED_AT_ROOT)


def described(schema: Schema, constraints: Schema) -> Schema:
    """The schema with these constraints in its description, where the model still reads them."""
    if not constraints:
        return schema
    return schema | {"description": f"{schema.get('description', '')} {dumps(constraints).decode()}".lstrip()}


@lru_cache(maxsize=256)
def _portable(encoded: bytes) -> Schema:
    root: Schema = _completed(loads(encoded.decode()))
    return _resolved(root, root)


def _completed(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    node = {key: value for key, value in node.items() if value is not None or key in ("const", "default")}
    if isinstance(node.get("items"), list):  # a tuple, as drafts before 2020 wrote it
        node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", True)
    if not isinstance(node.get("required", []), list):  # `required: true` on a field, as in draft 3
        del node["required"]
    for key, value in node.items():
        if key in _HOLDS_BY_NAME and isinstance(value, dict):
            node[key] = {name: {} if each is True else _completed(each) for name, each in value.items()}
        elif key in _HOLDS_A_LIST and isinstance(value, list):
            node[key] = list(map(_completed, value))
        elif key in _HOLDS_ONE:
            node[key] = _completed(value)
    if "type" not in node and (kinds := _implied_types(node)):
        node["type"] = kinds[0] if len(kinds) == 1 else kinds
    if "array" in node.get("type", ()) and not isinstance(node.get("items"), dict):
        if node.get("items") is False:
            node.setdefault("maxItems", len(node.get("prefixItems", ())))
        node["items"] = {}
    return node


def _implied_types(node: Schema) -> list[str]:
    values = [node["const"]] if "const" in node else node.get("enum", ())
    kinds = dict.fromkeys(_TYPES.get(type(value), "null") for value in values)
    if "number" in kinds:
        kinds.pop("integer", None)
    if kinds or not node.keys().isdisjoint((*_COMBINATORS, "$ref")):
        return list(kinds)
    return ["object"] if "properties" in node else ["array"] if "items" in node else []


def _resolved(node: Schema, root: Schema) -> Schema:
    """The node with the definition that its `$ref` names written out in it."""
    section, _, name = str(node.get("$ref", "")).removeprefix("#/").partition("/")
    target = root.get(section, {}).get(name) if section in ("$defs", "definitions") else None
    if not isinstance(target, dict):
        return node
    return {key: value for key, value in target.items() if key != "$id"} | {
        key: value for key, value in node.items() if key != "$ref"
    }


def _one_object(node: Schema, root: Schema, inside: tuple[str, ...]) -> Schema:
    """One object with the fields of every branch. Which fields go together is left to the description."""
    while (reference := node.get("$ref")) and reference not in inside:
        node, inside = _resolved(node, root), (*inside, reference)
    flat: Schema = {key: value for key, value in node.items() if key not in _REFUSED_AT_ROOT}
    flat["type"] = "object"
    constraints = {key: node[key] for key in _REFUSED_AT_ROOT if key in node}
    if not constraints:
        return flat
    forms = {name: [field] for name, field in flat.get("properties", {}).items()}
    required = list(flat.get("required", ()))
    for key in _COMBINATORS:
        branches = [_one_object(each, root, inside) for each in node.get(key, ()) if isinstance(each, dict)]
        needed_in = all if key != "allOf" else any
        for branch in branches:
            for name, field in branch.get("properties", {}).items():
                if field not in forms.setdefault(name, []):
                    forms[name].append(field)
            required += [
                name
                for name in branch.get("required", ())
                if name not in required and needed_in(name in each.get("required", ()) for each in branches)
            ]
    if forms:
        flat["properties"] = {
            name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()
        }
    if required:
        flat["required"] = required
    return described(flat, constraints)
