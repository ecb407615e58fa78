"""Between Python types and JSON: msgspec structs, dataclasses, pydantic models and the usual built-ins."""

from pathlib import PurePath
from typing import Any

import msgspec

from rxllm.protocol.errors import MisuseError


def schema_of(kind: Any) -> dict[str, Any]:
    """A JSON Schema with its references written out, which not every provider would follow."""
    try:
        return _inlined(msgspec.json.schema(kind, schema_hook=_foreign_schema))
    except (TypeError, NameError) as error:
        raise MisuseError(f"Cannot make a JSON Schema: {error}") from None


def from_json_value(value: Any, kind: Any) -> Any:
    """Raises `msgspec.ValidationError`, also for what the type's own validators refuse."""
    return msgspec.convert(value, kind, strict=False, dec_hook=_foreign_value)


def to_json_text(value: Any) -> str:
    return msgspec.json.encode(value, enc_hook=_plain_value).decode()


def _foreign_schema(kind: type) -> dict[str, Any]:
    if hasattr(kind, "model_json_schema"):
        return _inlined(kind.model_json_schema())
    if issubclass(kind, PurePath):
        return {"type": "string"}
    raise NotImplementedError


def _foreign_value(kind: type, value: Any) -> Any:
    return kind.model_validate(value) if hasattr(kind, "model_validate") else kind(value)


def _plain_value(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)


def _inlined(schema: dict[str, Any]) -> dict[str, Any]:
    """A type that holds itself cannot be written out, so its definition stays, at the root."""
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
    for name in recursive:  # grows as it goes
        if name not in result.setdefault("$defs", {}):
            result["$defs"][name] = visit(definitions[name], (name,))
    return result


def _is_dropped(key: str, value: Any) -> bool:
    """A property may be called "discriminator" too. The keyword points at definitions that are gone."""
    return key == "$defs" or (key == "discriminator" and "propertyName" in value)
