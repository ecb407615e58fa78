"""Checked access to untrusted JSON, with errors that say where the mistake is."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

import msgspec

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.json import dumps, loads

T = TypeVar("T")
Fields = dict[str, Any]

# Keys that apps and SDKs add for their own use. They tell a model nothing that the rest does not.
BOOKKEEPING = frozenset(
    {"id", "index", "status", "created_at", "timestamp", "metadata", "logprobs"}
    | {"parsed", "parsed_arguments", "parsed_output"}
)

_KINDS: dict[type, str] = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "a boolean",
    list: "a list",
    dict: "an object",
    type(None): "null",
}
# The SDKs rename keys that are Python keywords, and `model_dump()` does not change them back.
_SDK_NAMES = {"async_": "async", "from_": "from"}
# The APIs require these keys of a provider's item even when they are null.
_REQUIRED_NULLS = ("code", "outputs", "content")


# What a bad value can raise: our own errors, bad base64, and data that is not JSON or is too deep.
READ_ERRORS = (ValueError, RecursionError)


def located(error: Exception, place: str) -> MisuseError:
    """Returns `error` with `place` put first.

    Readers raise `ValueError` with the cause alone. It becomes a `MisuseError` when it gets its first place.
    """
    if isinstance(error, MisuseError):
        return MisuseError(f"{place}, {error}")
    cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
    return MisuseError(f"{place} {cause}" if cause.startswith("lacks ") else f"{place}: {cause}")


def at(place: str, read: Callable[[Any], T], value: object) -> T:
    """Returns `read(value)`. An error names `place`."""
    try:
        return read(value)
    except READ_ERRORS as error:
        raise located(error, place) from None


def each(fields: Fields, key: str, read: Callable[[Any], T], place: str = "") -> list[T]:
    """Reads each item of the list at `key`, which may be absent. `place` is a format for its position."""
    items = fields.get(key)
    if items is None:
        return []
    if not isinstance(items, (list, tuple)):
        raise located(ValueError(f"expected a list, not {kind_of(items)}"), key)
    results: list[T] = []
    try:
        for item in items:
            results.append(read(item))
    except READ_ERRORS as error:
        raise located(error, (place or key + "[{}]").format(len(results))) from None
    return results


def kind_of(value: object) -> str:
    """Describes a value without quoting it, since it may be huge or private."""
    return _KINDS.get(type(value)) or type(value).__name__


def quoted(name: object) -> str:
    """Quotes a key or a type for an error message, at a bounded length."""
    return repr(name[:60]) if isinstance(name, str) else kind_of(name)


def fields_of(value: Any) -> Fields:
    """Returns the keys of a dict, another mapping, or an SDK's object."""
    if type(value) is dict:
        return value
    if hasattr(value, "model_dump"):
        return fields_of(value.model_dump())
    if isinstance(value, Mapping):
        return dict(value)
    raise ValueError(f"expected an object, not {kind_of(value)}")


def optional(fields: Fields, key: str, kind: type[T]) -> T | None:
    """Returns the value at `key`, which is absent, null or of this kind."""
    value = fields.get(key)
    if value is None:
        return None
    if isinstance(value, kind) and not (kind is int and isinstance(value, bool)):
        return value
    raise ValueError(f"{key!r} must be {_KINDS[kind]}, not {kind_of(value)}")


def string(fields: Fields, key: str) -> str:
    """Returns the string that must be at `key`."""
    value = fields.get(key)
    if isinstance(value, str):
        return value
    optional(fields, key, str)
    raise missing(key)


def nested(fields: Fields, key: str, read: Callable[[Fields], T]) -> T:
    """Reads the object that must be at `key`."""
    if (value := fields.get(key)) is None:
        raise missing(key)
    try:
        return read(fields_of(value))
    except READ_ERRORS as error:
        raise located(error, key) from None


def missing(key: str) -> ValueError:
    """Returns the error for a key that is absent or null."""
    return ValueError(f"lacks the key {key!r}.")


@cache
def known(*keys: str) -> frozenset[str]:
    """Returns a set for `check_keys`: these keys, and the bookkeeping ones."""
    return BOOKKEEPING.union(keys)


def check_keys(fields: Fields, keys: frozenset[str]) -> None:
    """Refuses any other key that holds something. SDKs write null, false or empty for what is unset."""
    if not keys.issuperset(fields):
        for key, value in fields.items():
            if key not in keys and value not in (None, False, "", [], {}):
                raise ValueError(f"cannot read the key {quoted(key)}. Remove it, or check its spelling.")


def json_text(value: object) -> str:
    """Returns JSON for a value that may hold SDK objects."""
    try:
        return dumps(msgspec.to_builtins(value, enc_hook=fields_of, str_keys=True)).decode()
    except TypeError as error:
        raise ValueError(f"it is not JSON: {error}") from None


def json_copy(value: T) -> T:
    """Returns a copy as plain JSON of a bounded depth, which the caller's later edits cannot change."""
    copy: T = loads(json_text(value))
    return copy


def provider_fields(fields: Fields) -> Fields:
    """Copies a provider's own item as the API wrote it, without the nulls that `model_dump()` adds."""
    return {
        _SDK_NAMES.get(key, key): value
        for key, value in json_copy(fields).items()
        if value is not None or key in _REQUIRED_NULLS
    }
