"""From a pipeline's parts to the data of a spec."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from inspect import getclosurevars
from os import PathLike
from pathlib import Path
from types import FunctionType
from typing import Any

from msgspec import Struct
from reactivex import Observable

from rxllm.catalog.model import Model
from rxllm.catalog.models import default_models, unlisted
from rxllm.operators.budget import Budget
from rxllm.operators.demux import demux
from rxllm.operators.event_target import TextEventTarget
from rxllm.pipelines.specs import guards
from rxllm.pipelines.specs.calls import Invocation, parameters
from rxllm.pipelines.specs.location import SpecLocation
from rxllm.pipelines.specs.reader import VERSION
from rxllm.pipelines.specs.registry import SCRIPTED, TOOLS, entry_of, listener_name, settings_options
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Text, ToolCall
from rxllm.protocol.transcript import Transcript
from rxllm.runtime.naming import SPEC_OPTIONS, unnamed


def is_sink(part: object) -> bool:
    call = Invocation.of(part)
    if call is None:
        return False
    if call.is_sink:
        return True
    if entry := entry_of(call.function):
        return entry[0] == "sink"
    # One of our sinks that no spec can name.
    return str(getattr(call.function, "__module__", "")).startswith("rxllm.sinks.")


def write_spec(source: object, operators: Sequence[object]) -> dict[str, Any]:
    spec: dict[str, Any] = {"version": VERSION}
    location, ends_in_sink = SpecLocation(), bool(operators) and is_sink(operators[-1])
    if source is not None:
        spec["source"] = write_entry(source, location / "source")
    if middle := operators[:-1] if ends_in_sink else operators:
        spec["operators"] = [write_entry(part, location / "operators" / at) for at, part in enumerate(middle)]
    if ends_in_sink:
        spec["sink"] = write_entry(operators[-1], location / "sink")
    return spec


def write_entry(part: object, location: SpecLocation) -> Any:
    call = Invocation.of(part)
    if call is None or (entry := entry_of(call.function)) is None:
        raise location.error(
            f"{name_of(part)} cannot be dumped, as no spec can name it. If it holds a callback or another "
            "object, make it in a function whose options are data, and give that to "
            "pipelines.register_operator."
        )
    options = _options(call, location)
    if entry[1] == "redact" and guards.spells_a_key(str(options.get("patterns"))):
        raise (location / "patterns").error("This spells out what may be a key, and keys are never dumped.")
    return {entry[1]: options} if options else entry[1]


def name_of(part: object) -> str:
    """A name to show for a part. It is never the repr, which could hold a key."""
    call = Invocation.of(part)
    if call and (entry := entry_of(call.function)):
        return entry[1]
    function = call.function if call else part
    if isinstance(function, FunctionType) and function.__module__.startswith("reactivex."):
        function = getclosurevars(function).nonlocals.get("fun", function)  # RxPY's operators are curried
    name: str = getattr(function, "__qualname__", type(function).__name__)
    return name.replace(".<locals>", "").rpartition(".")[2].strip("_<>")


def given_options(call: Invocation) -> dict[str, Any]:
    """The options that differ from their defaults, in the order of the signature."""
    known = parameters(call.function)
    ordered = {name: call.options[name] for name in (*known, *call.options) if name in call.options}
    return {
        name: value
        for name, value in ordered.items()
        if name not in known or not _is_default(value, known[name].default)
    }


def _is_default(value: object, default: object) -> bool:
    if default == ():
        return isinstance(value, list | tuple) and not value
    return value is default or (isinstance(value, str | int | float | Struct) and value == default)


def construction_of(value: object) -> Invocation | None:
    """The call that would make a value of one of our settings classes."""
    kind: Any = type(value)
    if isinstance(value, Struct) or settings_options(kind) is not None:
        # A Budget keeps its `dollars` or `tokens` as a unit and a limit.
        limit = (
            {"dollars": None, "tokens": None, value.unit: value.limit} if isinstance(value, Budget) else {}
        )
        kept = {name: getattr(value, name) for name in parameters(kind) if name not in limit}
        return Invocation(kind, limit | kept)
    return value if isinstance(value, Invocation) and isinstance(value.function, type) else None


def _options(call: Invocation, location: SpecLocation) -> dict[str, Any]:
    options = given_options(call)
    for name in options:
        if name in guards.CONNECTION:
            raise (location / name).error(f"This cannot be dumped. {guards.USE_A_NAMED_MODEL}")
        _refuse_secret(name, location)
    return {name: _data(value, location / name) for name, value in options.items()}


def _refuse_secret(name: str, location: SpecLocation) -> None:
    if guards.is_secret(name):
        raise (location / name).error("By its name this is a secret, and secrets are never dumped.")


def _data(value: Any, location: SpecLocation) -> Any:
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, re.Pattern) and re.compile(value.pattern) == value:
        return {"regex": value.pattern}
    if isinstance(value, re.Pattern):
        raise location.error("Put the flags in the pattern, as in (?i), so that it can be dumped.")
    if isinstance(value, Decimal) and value.is_finite() and value == int(value):
        return int(value)
    if isinstance(value, Decimal):
        return float(value) if Decimal(str(float(value))) == value else str(value)
    if isinstance(value, PathLike):
        return value.text if isinstance(value, guards.LocalPath) else Path(value).as_posix()
    if isinstance(value, list | tuple | Transcript):
        return [_data(item, location / at) for at, item in enumerate(value)]
    if isinstance(value, Mapping):
        for key, item in value.items():
            if isinstance(item, str):  # a schema may well have a property named "password"
                _refuse_secret(str(key), location)
        return {key: _data(item, location / key) for key, item in value.items()}
    if isinstance(value, Message | Text | ToolCall):
        return _content(value, location)
    if construction := construction_of(value):
        options = _options(construction, location)
        return next(({name: options} for name, kind in SCRIPTED.items() if kind is type(value)), options)
    if name := _registered_name(value, location):
        return name
    if isinstance(value, Observable) or ((call := Invocation.of(value)) and entry_of(call.function)):
        return write_entry(value, location)
    if isinstance(value, Model):
        return _model_name(value, location)
    what = (
        "a callback"
        if callable(value) and not isinstance(value, type)
        else f"a Python {type(value).__name__}"
    )
    fix = "register_tool" if "tools" in location.keys else "register_operator, in an operator of your own"
    if isinstance(value, TextEventTarget) or location.keys[-1] in SPEC_OPTIONS[unnamed(demux)]:
        fix = "register_listener"
    raise location.error(f"This is {what}, which cannot be dumped. Give it a name with pipelines.{fix}.")


def _registered_name(value: object, location: SpecLocation) -> str | None:
    as_tool = next((name for name, tool in TOOLS.items() if value is tool or value is tool.function), None)
    if "tools" in location.keys:
        return as_tool
    return listener_name(value) or as_tool


def _content(value: Message | Text | ToolCall, location: SpecLocation) -> Any:
    if isinstance(value, Text):
        return value.text
    if isinstance(value, ToolCall) and not value.id and not value.arguments_text:
        return {"tool_call": {"name": value.name, "arguments": _data(value.arguments, location)}}
    if isinstance(value, Message) and value == Message(value.role, (Text(value.text),)):
        return {"role": value.role, "content": value.text}
    raise location.error(
        "Only plain text messages and fake_call(...) can be dumped. Give such input at run time."
    )


def _model_name(model: Model, location: SpecLocation) -> str:
    bare = Model(provider=model.provider, id=model.id)
    if unlisted(model) != default_models.models.get(model.name, bare):
        raise location.error(f"A Model with settings of its own cannot be dumped. {guards.USE_A_NAMED_MODEL}")
    return model.name
