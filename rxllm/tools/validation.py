"""Checks a model's JSON against a schema, after safe conversions such as "3" to 3."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from itertools import chain, islice, repeat
from typing import Any

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.json import JSON_TYPES, STRING, JsonError, dumps, loads, referenced
from rxllm.tools.patterns import with_standard_patterns

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d{1,2})?")

_ToText = Callable[[Any], Any] | None


class InvalidValueError(ValueError):
    """Its message lists each bad path and what was received there."""


class Validator:
    """A compiled JSON Schema. Get one from `validator_for`."""

    def __init__(self, schema: dict[str, Any]) -> None:
        import jsonschema_rs

        self._schema = schema
        try:
            # Left online, it would fetch the `http:` and `file:` references of a schema.
            self._compiled = jsonschema_rs.validator_for(with_standard_patterns(schema), offline=True)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise MisuseError(f"Not a usable JSON Schema: {str(error).splitlines()[0]}") from None

    def checked(self, value: Any, written: str = "", *, to_text: bool = True) -> Any:
        """A coerced copy of `value`, which shares nothing with it. Raises `InvalidValueError`.

        Args:
            value: Parsed JSON.
            written: The JSON text of `value`. With it, 3.10 given for a string becomes "3.10", and not "3.1".
            to_text: Whether a value of another type, given for a string, becomes its JSON text.
        """
        value = self._coerced(value, self._schema, _Spelling(written).as_text if to_text else None)
        self.check(value)
        return value

    def check(self, value: Any) -> None:
        """Raises `InvalidValueError` unless `value` fits as it is."""
        problems = [
            f"- {json_path(error.instance_path)}: {error.message[:300]} (received {_shown(error.instance)})"
            for error in islice(self._compiled.iter_errors(value), 50)
        ]
        if problems:
            raise InvalidValueError("\n".join(problems))

    def _coerced(self, value: Any, schema: Any, to_text: _ToText) -> Any:
        choices = self.choices(schema)
        allowed = {kind for choice in choices for kind in types_of(choice)}
        takes_anything = not all(map(types_of, choices))
        if not takes_anything and JSON_TYPES.get(type(value)) not in allowed:
            value = _converted(value, allowed)
            if to_text and _must_be_text(value, allowed):
                value = to_text(value)
        fitting = [choice for choice in choices if JSON_TYPES.get(type(value)) in types_of(choice)]
        only = fitting[0] if len(fitting) == 1 else {}
        if isinstance(value, list):
            schemas = chain(only.get("prefixItems", ()), repeat(only.get("items")))
            return list(map(self._coerced, value, schemas, repeat(to_text)))
        if isinstance(value, dict):
            properties, required = only.get("properties", {}), only.get("required", ())
            return {
                name: self._coerced(item, properties.get(name, only.get("additionalProperties")), to_text)
                for name, item in value.items()
                # Models write null for an optional that they mean to leave out.
                if item is not None or name in required or self._takes_null(properties.get(name))
            }
        return value

    def _takes_null(self, schema: Any) -> bool:
        return any("null" in types_of(choice) or not types_of(choice) for choice in self.choices(schema))

    def choices(self, schema: Any, depth: int = 0) -> list[dict[str, Any]]:
        """The alternatives in a schema, with references and unions resolved. `{}` allows anything."""
        if not isinstance(schema, dict) or depth > 16:
            return [{}]
        if isinstance(reference := schema.get("$ref"), str):
            return self.choices(referenced(self._schema, reference), depth + 1)
        options = None if types_of(schema) else schema.get("anyOf") or schema.get("oneOf")
        if not options:
            return [schema]
        return [choice for option in options for choice in self.choices(option, depth + 1)]


class _Spelling:
    """Finds how the model wrote a number. Parsing drops the final zero of a version or a price."""

    def __init__(self, written: str) -> None:
        self._written = written

    @cached_property
    def _fractions(self) -> dict[float, set[str]]:
        found: dict[float, set[str]] = {}
        for number in _NUMBER.finditer(STRING.sub("", self._written)):
            if number[2] or number[3]:
                found.setdefault(float(number[0]), set()).add(number[0])
        return found

    def as_text(self, value: Any) -> Any:
        if type(value) is not float or value not in self._fractions:
            return dumps(value).decode()
        spelling, *others = self._fractions[value]
        return value if others else spelling  # in doubt it stays a number, and the model is told


def _must_be_text(value: Any, allowed: set[str]) -> bool:
    """Whether a value must become a string. If another type is allowed too, the model may have meant that."""
    return value is not None and not isinstance(value, str) and allowed - {"null"} == {"string"}


def validator_for(schema: dict[str, Any]) -> Validator:
    """Each distinct schema is compiled once."""
    return _compiled(dumps(schema))


@lru_cache(maxsize=1024)
def _compiled(schema: bytes) -> Validator:
    return Validator(loads(schema.decode()))


def types_of(schema: dict[str, Any]) -> list[str]:
    """The JSON types that a schema allows, or none if it does not say."""
    kind = schema.get("type") or [JSON_TYPES.get(type(value), "") for value in schema.get("enum", ())]
    if not kind:
        return ["object"] if "properties" in schema else []
    return [kind] if isinstance(kind, str) else kind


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
            parsed = _converted(parsed, allowed) if JSON_TYPES[type(parsed)] not in allowed else parsed
            kind = JSON_TYPES[type(parsed)]
            return parsed if kind in allowed or (kind == "integer" and "number" in allowed) else value
    elif type(value) is float and value.is_integer() and "integer" in allowed:
        return int(value)
    return value


def json_path(steps: Sequence[str | int]) -> str:
    return "$" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)


def _shown(value: Any) -> str:
    text = dumps(value).decode()
    return text if len(text) <= 200 else text[:200] + "..."
