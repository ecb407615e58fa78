"""Takes timings and log probabilities out of the model's answers that a tool returns.

Timings differ at each run, so the next request would never be found in `cache=`. Log probabilities repeat the
text token by token, where `redact` cannot recognise a secret.
"""

from collections.abc import Collection
from copy import copy
from dataclasses import fields, is_dataclass
from operator import is_
from typing import Any

from msgspec import Struct
from msgspec.structs import force_setattr, replace

from rxllm.protocol.events import StepEnd
from rxllm.protocol.parts import Part, Text

_SCALARS = frozenset((str, int, float, bool, type(None)))


def without_measurements(value: Any) -> Any:
    """Searches the containers that msgspec writes by itself. It copies only those that hold an answer."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, dict):
        items = _changed(value.values())
        return value if items is None else dict(zip(value, items, strict=True))
    if isinstance(value, list | tuple | set | frozenset):
        return _changed(value) or value
    if isinstance(value, Text):
        return replace(value, timing=None, logprobs=())
    if isinstance(value, Part):
        return replace(value, timing=None)
    return _in_fields(replace(value, timings=None) if isinstance(value, StepEnd) else value)


def _changed(items: Collection[Any]) -> list[Any] | None:
    """The items without measurements, or `None` if they had none."""
    cleaned = list(map(without_measurements, items))
    return None if all(map(is_, cleaned, items)) else cleaned


def _in_fields(record: Any) -> Any:
    names = [name for name in _field_names(type(record)) if hasattr(record, name)]
    if (values := _changed([getattr(record, name) for name in names])) is None:
        return record
    assign: Any = force_setattr if isinstance(record, Struct) else object.__setattr__  # it may be frozen
    record = copy(record)
    for name, value in zip(names, values, strict=True):
        assign(record, name, value)
    return record


def _field_names(kind: type) -> tuple[str, ...]:
    """Those of a msgspec struct, a dataclass or an attrs class."""
    if issubclass(kind, Struct):
        return kind.__struct_fields__
    return tuple(
        each.name for each in (fields(kind) if is_dataclass(kind) else getattr(kind, "__attrs_attrs__", ()))
    )
