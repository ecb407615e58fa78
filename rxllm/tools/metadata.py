"""Reads what `Annotated` says about a value, in the words of pydantic, annotated-types, msgspec or a string.

Neither pydantic nor annotated-types is imported: whoever has one of their objects has imported them already.
"""

import dataclasses
import sys
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, get_args, get_origin

from msgspec import Meta

# All three libraries use these names.
NUMBER_BOUNDS = frozenset({"gt", "ge", "lt", "le", "multiple_of"})
LENGTH_BOUNDS = frozenset({"min_length", "max_length"})
BOUNDS = NUMBER_BOUNDS | LENGTH_BOUNDS | {"pattern"}


def split_annotated(kind: Any) -> tuple[Any, tuple[Any, ...]]:
    """A type, and the metadata that `Annotated` has put on it."""
    return (get_args(kind)[0], get_args(kind)[1:]) if get_origin(kind) is Annotated else (kind, ())


def is_field(value: object) -> bool:
    """Whether this is what `pydantic.Field(...)` returns."""
    fields = sys.modules.get("pydantic.fields")
    return fields is not None and isinstance(value, fields.FieldInfo)


def notes_in(metadata: Iterable[Any]) -> dict[str, Any]:
    """The schema keywords that describe a value and do not restrict it."""
    notes: dict[str, Any] = {}
    sentences = []
    for item in metadata:
        if isinstance(item, Meta) or is_field(item):
            sentences.append(item.description)
            notes |= {name: getattr(item, name) for name in ("title", "examples") if getattr(item, name)}
            extra = item.extra_json_schema if isinstance(item, Meta) else item.json_schema_extra
            notes |= extra if isinstance(extra, dict) else {}
        else:  # typing_extensions.Doc has `documentation`
            sentences.append(item if isinstance(item, str) else getattr(item, "documentation", None))
    description = " ".join(filter(None, sentences))
    return notes | {"description": description} if description else notes


def rules_in(metadata: Iterable[Any]) -> Iterator[Any]:
    """The bounds and validators, in order. Simple bounds come as a dict, by their names in `BOUNDS`."""
    for item in metadata:
        if is_field(item):
            yield from rules_in(item.metadata)
        elif getattr(item, "__is_annotated_types_grouped_metadata__", False):
            yield from rules_in(item)
        elif isinstance(item, Meta):
            if bounds := _settings(item, BOUNDS | {"tz"}):
                yield bounds
        elif _is_rule(item):
            is_dataclass = dataclasses.is_dataclass(item)
            names = [each.name for each in dataclasses.fields(item)] if is_dataclass else vars(item)
            settings = _settings(item, names)
            if "pattern" in settings and not isinstance(settings["pattern"], str):
                yield item  # a compiled pattern, whose flags a schema cannot hold
            else:
                yield settings if settings and settings.keys() <= BOUNDS else item


def _is_rule(item: object) -> bool:
    library = type(item).__module__.partition(".")[0]
    return library in ("annotated_types", "pydantic") or hasattr(item, "__get_pydantic_core_schema__")


def _settings(item: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(item, name)) is not None}
