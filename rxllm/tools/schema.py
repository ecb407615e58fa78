"""Between Python types and JSON: msgspec structs, dataclasses, pydantic models and the usual built-ins."""

from pathlib import PurePath
from types import UnionType
from typing import Any, Union, get_args, get_origin

import msgspec

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.json import dumps


def schema_of(kind: Any) -> dict[str, Any]:
    """A JSON Schema with its references written out, which not every provider would follow."""
    try:
        return _inlined(msgspec.json.schema(kind, schema_hook=_foreign_schema))
    except (TypeError, NameError) as error:
        raise MisuseError(f"Cannot make a JSON Schema: {error}") from None


def convertible(kind: Any) -> Any:
    """msgspec cannot choose between a pydantic model and another type, so pydantic gets such a union."""
    if not _needs_pydantic(kind):
        return kind
    from pydantic import RootModel

    return type("Value", (RootModel[kind],), {"_wraps_a_union": True, "__module__": __name__})


def unwrapped(value: Any) -> Any:
    """Undoes `convertible`."""
    return value.root if hasattr(value, "_wraps_a_union") else value


def _needs_pydantic(kind: Any) -> bool:
    members = [each for each in get_args(kind) if each is not type(None)]
    is_choice = get_origin(kind) in (Union, UnionType) and len(members) > 1
    return (is_choice and any(hasattr(each, "model_json_schema") for each in members)) or any(
        map(_needs_pydantic, members)
    )


def from_json_value(value: Any, kind: Any) -> Any:
    return msgspec.convert(value, kind, strict=False, dec_hook=_foreign_value)


def to_json_text(value: Any) -> str:
    return dumps(msgspec.to_builtins(value, str_keys=True, enc_hook=_plain_value)).decode()


def _foreign_schema(kind: type) -> dict[str, Any]:
    if hasattr(kind, "model_json_schema"):
        return _inlined(kind.model_json_schema())
    if issubclass(kind, PurePath):
        return {"type": "string"}
    raise NotImplementedError


def _foreign_value(kind: type, value: Any) -> Any:
    return kind.model_validate_json(dumps(value)) if hasattr(kind, "model_validate_json") else kind(value)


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
