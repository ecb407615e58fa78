"""Single values of a spec, and the words for what was expected and what was found."""

from collections.abc import Sequence
from decimal import Decimal
from os import PathLike
from pathlib import PurePath
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from rxllm.pipelines.specs.location import SpecLocation
from rxllm.protocol.errors import unknown_name
from rxllm.protocol.events import Event, Labelled

_SCALARS = {bool: "true or false", int: "a whole number", float: "a number", Decimal: "a number", str: "text"}
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}


def alternatives(annotation: Any) -> list[Any]:
    """The members of a union. Every kind of path is `PathLike`, so that none escapes the check of paths."""
    if get_origin(annotation) in (Union, UnionType):
        return [each for member in get_args(annotation) for each in alternatives(member)]
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0])
    return [PathLike if isinstance(annotation, type) and issubclass(annotation, PurePath) else annotation]


def is_scalar(option: Any) -> bool:
    return get_origin(option) is Literal or option in _SCALARS


def read_scalar(value: Any, options: Sequence[Any], location: SpecLocation) -> Any:
    if type(value) in options:
        return value
    words = [word for option in options for word in get_args(option)]
    for option in options:
        try:
            return msgspec.convert(value, option, strict=not isinstance(value, str))
        except msgspec.ValidationError:
            continue
    if bool in options and str(value).lower() in _SWITCHES:
        return _SWITCHES[str(value).lower()]
    if value is False and "off" in words:  # from a YAML 1.1 loader, before the dict came to us
        return "off"
    if words and isinstance(value, str):
        raise location.error(unknown_name("value", value, map(str, words)), value)
    expected = dict.fromkeys(
        [*(_SCALARS[option] for option in options if option in _SCALARS), *map(repr, words)]
    )
    fix = " Put it in quotes." if str in options and value is not None else ""
    raise location.error(f"Expected {' or '.join(expected)}, not {kind_of(value)}.{fix}", value)


def kind_of(value: object) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    if isinstance(value, str):
        return f"the text {value[:40]!r}"
    return "nothing" if value is None else str(value).lower()


def describe_items(annotation: Any) -> str:
    """A name for what travels between two stages. It is empty where the annotation does not say."""
    options = [get_origin(option) or option for option in alternatives(annotation)]
    if Any in options or object in options or not all(isinstance(option, type) for option in options):
        return ""
    if {*get_args(Event)} <= {*options}:
        return "events"
    if len(options) > 2:
        return "fragments"
    return "labelled events" if options == [Labelled] else str(options[0].__name__)
