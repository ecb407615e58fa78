"""Notices, while an answer streams, that it can no longer fit its schema.

It reports only what is certain. Where a schema offers several choices, the check of the whole answer decides.
"""

from typing import Any

from rxllm.parsing.json_patches import Path
from rxllm.protocol.json import JSON_TYPES, dumps
from rxllm.tools.growing import GrowingValue, OpenValue
from rxllm.tools.schema import Schema
from rxllm.tools.validation import InvalidValueError, json_path, types_of, validator_for

_LONGEST_SCALAR = 64  # a longer string is not a number or a boolean that was put in quotes


class MisfitWatch:
    def __init__(self, schema: Schema) -> None:
        self._root, self._validator = schema, validator_for(schema)
        self._value = GrowingValue()
        self._value.on_begin, self._value.on_end = self._began, self._ended
        self._schemas: list[Any] = []  # of the open values; None where it is not known
        self._problem: str | None = None

    def feed(self, text: str) -> str | None:
        """Why the answer cannot fit, once that is certain."""
        if self._value.feed(text) and self._value.open and isinstance(self._value.open[-1].content, str):
            self._check_unfinished_text(self._value.open[-1], self._schemas[-1] or {})
        return self._problem

    def _began(self, node: OpenValue) -> None:
        parent = self._schemas[-1] if self._schemas else None
        key = node.path[-1] if node.path else None
        given = self._root if key is None else parent and _schema_within(parent, key)
        choices = [each for each in self._validator.choices(given) if each.get("type") != "null"]
        self._schemas.append(schema := choices[0] if len(choices) == 1 else None)
        allowed = types_of(schema or {})
        is_container = isinstance(node.content, dict | list)
        if given is False and node.content is not None:
            self._note(node.path, "there is no such field")
        elif parent and isinstance(key, int) and key >= parent.get("maxItems", key + 1):
            self._note(node.path[:-1], f"it has more than {parent['maxItems']} items")
        elif is_container and allowed and JSON_TYPES[type(node.content)] not in allowed:
            self._note(node.path, f"it is not of type {' or '.join(allowed)}")

    def _check_unfinished_text(self, node: OpenValue, schema: Schema) -> None:
        allowed, members = types_of(schema), schema.get("enum")
        if allowed and "string" not in allowed:
            could_hold_json = "object" in allowed or "array" in allowed
            if node.length > _LONGEST_SCALAR and not could_hold_json:
                self._note(node.path, f"it is not of type {' or '.join(allowed)}")
        elif allowed == ["string"]:
            if node.length > schema.get("maxLength", node.length):
                self._note(node.path, f"it is longer than {schema['maxLength']} characters")
            elif members and not any(str(each).startswith(node.text) for each in members):
                self._note(node.path, f"it is not one of {dumps(members).decode()[:300]}")

    def _ended(self, path: Path, value: Any) -> None:
        schema = self._schemas.pop()
        # A null may stand for an optional field that is left out. The whole answer is checked at the end.
        if not schema or not path or value is None:
            return
        if b'"$ref"' in dumps(schema):  # it cannot be compiled apart from the root
            return
        try:
            validator_for(schema).checked(value, to_text=False)
        except InvalidValueError as error:
            self._problem = self._problem or str(error).replace("- $", f"- {json_path(path)}")

    def _note(self, path: Path, problem: str) -> None:
        self._problem = self._problem or f"- {json_path(path)}: {problem}"


def _schema_within(schema: Schema, key: str | int) -> Any:
    if isinstance(key, int):
        leading = schema.get("prefixItems", ())
        return leading[key] if key < len(leading) else schema.get("items")
    if key in schema.get("properties", ()):
        return schema["properties"][key]
    return None if "patternProperties" in schema else schema.get("additionalProperties")
