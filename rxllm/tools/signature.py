"""A function's parameters as a struct, with their descriptions from its docstring."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import msgspec

from rxllm.protocol.errors import MisuseError
from rxllm.tools.schema import convertible


def read_signature(function: Callable[..., Any]) -> tuple[str, type[msgspec.Struct]]:
    """The function's description, and a struct with a field for each parameter."""
    from docstring_parser import parse

    bound = function.keywords if isinstance(function, partial) else {}
    inner = function.func if isinstance(function, partial) else function
    doc = parse(inspect.getdoc(inner) or "")
    notes = {parameter.arg_name: parameter.description for parameter in doc.params}
    try:
        hints = get_type_hints(
            inner if inspect.isroutine(inner) else type(inner).__call__, include_extras=True
        )
    except NameError as error:
        raise MisuseError(
            f"Cannot read the types of {name_of(function)}: {error}. Define it at module level."
        ) from None
    fields: list[Any] = []
    for name, parameter in inspect.signature(function).parameters.items():
        # What `partial` has bound is the program's choice, and the model may not override it.
        if name in bound or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise MisuseError(
                f"{name_of(function)} has a positional-only parameter, {name}, but tools get keywords."
            )
        kind = hints.get(name, Any)
        inline = (
            [note for note in get_args(kind)[1:] if isinstance(note, str)]
            if get_origin(kind) is Annotated
            else []
        )
        kind = convertible(kind)
        if note := notes.get(name) or " ".join(inline):
            kind = Annotated[kind, msgspec.Meta(description=note)]
        # An optional that is left out stays unset, so the function's own default applies.
        fields.append((name, kind) if parameter.default is parameter.empty else (name, kind, msgspec.UNSET))
    struct = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
    return (doc.description or "").strip(), struct


def name_of(function: Callable[..., Any]) -> str:
    inner = function.func if isinstance(function, partial) else function
    return getattr(inner, "__name__", type(inner).__name__)
