"""Rewrites a type as one that msgspec can describe and enforce.

msgspec ignores the bounds of other libraries, so they become its own `Meta`. What it cannot express, such
as a validator function or a bound on a date, is left to pydantic.
"""

import dataclasses
from collections.abc import Collection
from functools import partial
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import msgspec

from rxllm.protocol.errors import MisuseError
from rxllm.tools.metadata import (
    BOUNDS,
    LENGTH_BOUNDS,
    NUMBER_BOUNDS,
    is_field,
    notes_in,
    rules_in,
    split_annotated,
)
from rxllm.tools.schema import Schema, custom_type, from_json_value, inlined, pydantic_type, schema_of
from rxllm.tools.validation import validator_for

_Enclosing = tuple[type, ...]  # the classes that we are inside, so that a recursive type is visited once


def described(kind: Any, what: str) -> tuple[Any, Schema]:
    """The type to give `from_json_value`, and its schema. `what` names the type's owner in an error."""
    try:
        rewritten = _convertible(kind, ())
        return rewritten, schema_of(rewritten)
    except (TypeError, NameError, ValueError, RuntimeError) as error:  # pydantic raises RuntimeErrors
        raise MisuseError(f"Cannot make a JSON Schema for {what}: {error}") from None


def _convertible(kind: Any, enclosing: _Enclosing) -> Any:
    """Returns `kind` itself if nothing in it needs to change."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _annotated(*split_annotated(kind), enclosing)
    if origin in (Union, UnionType):
        return _union(kind, [_convertible(each, enclosing) for each in arguments])
    if isinstance(origin, type) and issubclass(origin, Collection):
        rewritten = tuple(_convertible(each, enclosing) for each in arguments)
        return kind if rewritten == arguments else GenericAlias(origin, rewritten)
    if not isinstance(kind, type) or hasattr(kind, "model_json_schema") or kind in enclosing:
        return kind
    if _is_written_for_pydantic(kind):
        return pydantic_type(kind)
    return _record(kind, (*enclosing, kind)) if _has_fields(kind) else kind


def _is_written_for_pydantic(kind: type) -> bool:
    if hasattr(kind, "__get_pydantic_core_schema__") or hasattr(kind, "__pydantic_validator__"):
        return True
    return dataclasses.is_dataclass(kind) and any(is_field(each.default) for each in dataclasses.fields(kind))


def _annotated(kind: Any, metadata: tuple[Any, ...], enclosing: _Enclosing) -> Any:
    rewritten = _restricted(kind, list(rules_in(metadata)), enclosing)
    notes = notes_in(metadata)
    return Annotated[rewritten, msgspec.Meta(extra_json_schema=notes)] if notes else rewritten


def _restricted(kind: Any, rules: list[Any], enclosing: _Enclosing) -> Any:
    if not rules:
        return _convertible(kind, enclosing)
    if all(isinstance(rule, dict) for rule in rules):
        bounds = {name: value for rule in rules for name, value in rule.items()}
        if get_origin(kind) in (Union, UnionType):
            members = [
                each if each is NoneType else _restricted(each, rules, enclosing) for each in get_args(kind)
            ]
            return _union(kind, members)
        if _msgspec_enforces(bounds, kind):
            return Annotated[_convertible(kind, enclosing), msgspec.Meta(**bounds)]
    return _checked_by_pydantic(kind, rules)


def _msgspec_enforces(bounds: dict[str, Any], kind: Any) -> bool:
    base = get_origin(kind) or kind
    if base in (int, float):
        return bounds.keys() <= NUMBER_BOUNDS and all(type(each) in (int, base) for each in bounds.values())
    if base is str:
        return bounds.keys() <= BOUNDS - NUMBER_BOUNDS
    is_container = isinstance(base, type) and issubclass(base, Collection) and not _has_fields(base)
    return bounds.keys() <= (LENGTH_BOUNDS if is_container else {"tz"})


def _checked_by_pydantic(kind: Any, rules: list[Any]) -> Any:
    def in_pydantics_words(rule: Any) -> Any:
        from pydantic import Field

        return Field(**rule) if isinstance(rule, dict) else rule

    try:
        return pydantic_type(Annotated[kind, *map(in_pydantics_words, rules)])
    except ImportError:
        raise TypeError(f"enforcing {rules} on {kind} needs pydantic, which is not installed") from None


def _union(kind: Any, members: list[Any]) -> Any:
    """msgspec refuses a union of two classes, or of a custom type and another, so we choose among those."""
    union = kind if tuple(members) == get_args(kind) else Union[*members]
    try:
        msgspec.inspect.type_info(union)
    except TypeError:
        schemas = list(map(schema_of, members))
        return custom_type(inlined({"anyOf": schemas}), partial(_best_member, members, schemas))
    return union


def _best_member(members: list[Any], schemas: list[Schema], value: Any) -> Any:
    """Converts the value to the first member that fits it and drops the fewest of its fields."""
    names = value.keys() if isinstance(value, dict) else set()
    ranked = sorted(
        zip(members, schemas, strict=True), key=lambda each: len(names - each[1].get("properties", {}).keys())
    )
    problems = []
    for member, schema in ranked:
        try:
            validator_for(schema).check(value)
            return from_json_value(value, member)
        except ValueError as error:
            problems.append(str(error))
    raise ValueError("It is none of the allowed types:\n" + "\n".join(problems))


def _has_fields(kind: type) -> bool:
    is_typed_dict = hasattr(kind, "__required_keys__")
    return is_typed_dict or dataclasses.is_dataclass(kind) or issubclass(kind, msgspec.Struct)


def field_types(kind: type) -> dict[str, Any]:
    """The type of each field of a struct, dataclass or TypedDict, by its name in JSON."""
    if issubclass(kind, msgspec.Struct):
        return {field.encode_name: field.type for field in msgspec.structs.fields(kind)}
    hints = get_type_hints(kind, include_extras=True)
    return {name: _without_required(hint) for name, hint in hints.items()}


def _without_required(hint: Any) -> Any:
    is_marked = getattr(get_origin(hint), "_name", None) in ("Required", "NotRequired", "ReadOnly")
    return _without_required(get_args(hint)[0]) if is_marked else hint


def _record(kind: type, enclosing: _Enclosing) -> Any:
    """Returns a stand-in for a class whose field types need rewriting. It converts those fields first."""
    changed = {
        name: rewritten
        for name, field in field_types(kind).items()
        if (rewritten := _convertible(field, enclosing)) != field
    }
    if not changed or "properties" not in (schema := schema_of(kind)):
        return kind
    for name in changed.keys() & schema["properties"].keys():
        default = {key: value for key, value in schema["properties"][name].items() if key == "default"}
        schema["properties"][name] = schema_of(changed[name]) | default

    def convert(value: Any) -> Any:
        fields = {name: from_json_value(value[name], changed[name]) for name in changed if name in value}
        return from_json_value(value | fields, kind)

    return custom_type(inlined(schema), convert)
