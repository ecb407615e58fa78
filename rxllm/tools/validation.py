"""Checks a model's JSON against a schema, after the coercions that leave no doubt."""

import re
from functools import lru_cache
from itertools import chain, islice, repeat
from typing import Any

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.json import JsonError, dumps, loads

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d{1,2})?")
_JSON_TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}


class InvalidValueError(ValueError):
    """Its message lists each bad path and what was received there."""


class Validator:
    def __init__(self, schema: dict[str, Any]) -> None:
        import jsonschema_rs

        self._schema = schema
        try:
            # Left online, it would fetch the `http:` and `file:` references of a schema.
            self._compiled = jsonschema_rs.validator_for(schema, offline=True)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise MisuseError(f"Not a usable JSON Schema: {str(error).splitlines()[0]}") from None

    def checked(self, value: Any) -> Any:
        """A coerced copy of `value`, which shares nothing with it."""
        value = self._coerced(value, self._schema)
        problems = [
            f"- {_path(error.instance_path)}: {error.message[:300]} (received {_shown(error.instance)})"
            for error in islice(self._compiled.iter_errors(value), 50)
        ]
        if problems:
            raise InvalidValueError("\n".join(problems))
        return value

    def _coerced(self, value: Any, schema: Any) -> Any:
        choices = self._choices(schema)
        allowed = {kind for choice in choices for kind in _types(choice)}
        if allowed and _JSON_TYPES.get(type(value)) not in allowed:
            value = _converted(value, allowed)
        fitting = [choice for choice in choices if _JSON_TYPES.get(type(value)) in _types(choice)]
        only = fitting[0] if len(fitting) == 1 else {}
        if isinstance(value, list):
            schemas = chain(only.get("prefixItems", ()), repeat(only.get("items")))
            return list(map(self._coerced, value, schemas))
        if isinstance(value, dict):
            properties, required = only.get("properties", {}), only.get("required", ())
            return {
                name: self._coerced(item, properties.get(name, only.get("additionalProperties")))
                for name, item in value.items()
                # Models write null for an optional that they mean to leave out.
                if item is not None or name in required or self._takes_null(properties.get(name))
            }
        return value

    def _takes_null(self, schema: Any) -> bool:
        return any("null" in _types(choice) or not _types(choice) for choice in self._choices(schema))

    def _choices(self, schema: Any, depth: int = 0) -> list[dict[str, Any]]:
        if not isinstance(schema, dict) or depth > 16:
            return [{}]
        if isinstance(reference := schema.get("$ref"), str):
            target: Any = self._schema
            for key in reference.split("/")[1:]:
                target = target.get(key) if isinstance(target, dict) else None
            return self._choices(target, depth + 1)
        options = None if _types(schema) else schema.get("anyOf") or schema.get("oneOf")
        return (
            [choice for option in options for choice in self._choices(option, depth + 1)]
            if options
            else [schema]
        )


def validator_for(schema: dict[str, Any]) -> Validator:
    """Each distinct schema is compiled once."""
    return _compiled(dumps(schema))


@lru_cache(maxsize=1024)
def _compiled(schema: bytes) -> Validator:
    return Validator(loads(schema.decode()))


def _types(schema: dict[str, Any]) -> list[str]:
    kind = schema.get("type") or [_JSON_TYPES.get(type(value), "") for value in schema.get("enum", ())]
    return [kind] if isinstance(kind, str) else kind or ["object"] * ("properties" in schema)


def _converted(value: Any, allowed: set[str]) -> Any:
    if isinstance(value, str):
        text = value.strip()
        if "boolean" in allowed and text.lower() in ("true", "false"):
            return text.lower() == "true"
        if _NUMBER.fullmatch(text) or text.startswith(("[", "{")) or text == "null":
            try:
                parsed = loads(text)
            except JsonError:
                return value
            parsed = _converted(parsed, allowed) if _JSON_TYPES[type(parsed)] not in allowed else parsed
            kind = _JSON_TYPES[type(parsed)]
            return parsed if kind in allowed or (kind == "integer" and "number" in allowed) else value
    elif type(value) is float and value.is_integer() and "integer" in allowed:
        return int(value)
    return value


def _path(steps: list[str | int]) -> str:
    return "$" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)


def _shown(value: Any) -> str:
    text = dumps(value).decode()
    return text if len(text) <= 200 else text[:200] + "..."
