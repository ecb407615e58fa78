"""Makes instances of a type from unfinished JSON, without validation. A missing field is `None`."""

import dataclasses
from collections.abc import Collection, Mapping
from functools import lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec

from rxllm.tools.convertible import field_types
from rxllm.tools.output import described_output
from rxllm.tools.schema import from_json_value


@lru_cache(maxsize=1024)
def plain_type(kind: Any) -> Any:
    """The type without its annotations or its `| None`. Any other union becomes `Any`."""
    if get_origin(kind) is Annotated:
        return plain_type(get_args(kind)[0])
    if get_origin(kind) in (Union, UnionType):
        members = [each for each in get_args(kind) if each is not NoneType]
        return plain_type(members[0]) if len(members) == 1 else Any
    return kind


def type_within(kind: Any, key: str | int) -> Any:
    """The type of one field or item."""
    if fields := _fields(kind):
        return plain_type(fields[key][1]) if key in fields else Any
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is tuple and ... not in arguments:
        return plain_type(arguments[key]) if isinstance(key, int) and key < len(arguments) else Any
    if isinstance(origin, type) and issubclass(origin, Collection) and arguments:
        return plain_type(arguments[-1 if issubclass(origin, Mapping) else 0])
    return Any


def scalar(kind: Any, value: Any) -> Any:
    """The value as an instance of `kind`, or `None` if it cannot be one."""
    if kind is Any or type(value) is kind:
        return value
    try:
        return from_json_value(value, described_output(kind)[0])
    except Exception:  # the final value is validated, and reports it
        return None


def container(kind: Any, children: dict[str, Any] | list[Any]) -> Any:
    """An instance of `kind`, which may keep `children` itself. It raises if the type's own checks do."""
    fields = _fields(kind)
    if not fields or not isinstance(children, dict) or issubclass(kind, dict):
        return children
    given = {fields[key][0]: value for key, value in children.items() if key in fields}
    missing = {name: None for name, _, is_required in fields.values() if is_required}
    return getattr(kind, "model_construct", kind)(**missing | given)


@lru_cache(maxsize=1024)
def _fields(kind: Any) -> dict[str | int, tuple[str, Any, bool]]:
    """By a field's name in JSON: its name in Python, its type, and whether it has no default."""
    if not isinstance(kind, type):
        return {}
    if hasattr(kind, "model_fields"):
        return {
            field.alias or name: (name, field.annotation, field.is_required())
            for name, field in kind.model_fields.items()
        }
    if issubclass(kind, msgspec.Struct):
        return {
            field.encode_name: (field.name, field.type, field.required)
            for field in msgspec.structs.fields(kind)
        }
    if dataclasses.is_dataclass(kind):
        types, unset = field_types(kind), dataclasses.MISSING
        return {
            field.name: (field.name, types[field.name], field.default is field.default_factory is unset)
            for field in dataclasses.fields(kind)
            if field.init
        }
    is_typed_dict = hasattr(kind, "__required_keys__")
    return {name: (name, hint, False) for name, hint in field_types(kind).items()} if is_typed_dict else {}
