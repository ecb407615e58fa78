"""Reads one entry of a spec. Its options, and their types, are its function's parameters."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike, fspath
from typing import Any, get_args, get_origin

from msgspec import Struct

from rxllm.catalog.model import Model
from rxllm.operators.event_target import TextEventTarget
from rxllm.pipelines.agent.conditions import StopCondition
from rxllm.pipelines.specs import guards
from rxllm.pipelines.specs.calls import (
    Function,
    Invocation,
    is_observable_type,
    is_operator_type,
    item_type,
    item_types,
    parameters,
    takes_input,
)
from rxllm.pipelines.specs.location import SpecLocation
from rxllm.pipelines.specs.names import entries_for, read_function, read_target, read_tool
from rxllm.pipelines.specs.registry import SCRIPTED, settings_options
from rxllm.pipelines.specs.values import alternatives, describe_items, is_scalar, kind_of, read_scalar
from rxllm.protocol.errors import unknown_name
from rxllm.protocol.events import Event
from rxllm.protocol.parts import Reasoning
from rxllm.protocol.transcript import Input, normalize
from rxllm.runtime.naming import FUNCTIONS, SPEC_OPTIONS, Role
from rxllm.tools import Tool

SECTIONS = ("version", "source", "operators", "sink")

_HOMES = {"operator": "operators", "condition": "stop_when"}
_NOT_DATA = (
    "This option takes a function or an object, which a spec cannot hold. Set it in Python, "
    "in an operator of your own, and name that with pipelines.register_operator."
)
_TO_THE_TOP = "move it to the top level (in TOML, above the first [table])"


def read_entry(entry: object, role: Role, location: SpecLocation) -> Invocation:
    """The call that an entry stands for, with its options checked."""
    known = entries_for(role, location)
    name, options = _named(entry, role, known, location)
    call = _call(known[name], options, location.inside(name), makes_operator=role in ("operator", "sink"))
    return replace(call, is_sink=role == "sink")


def misplaced(name: str) -> str | None:
    """Says where a name belongs, if it is known in another role."""
    roles = (role for role, functions in FUNCTIONS.items() if name in functions)
    return next((f'{name} belongs under "{_HOMES.get(role, role)}".' for role in roles), None)


def check_fit(before: Invocation, takes: Any, taker: str, location: SpecLocation) -> None:
    """Refuses a stage that cannot read what the one before it gives, such as a sink after raw bytes."""
    gives = item_types(before.function)[1]
    given, taken = describe_items(gives), describe_items(takes)
    if given and taken and not {*alternatives(gives)} & {*alternatives(takes)}:
        fix = {
            "bytes": ' Put {decode: "openai-chat"}, or another wire, between them.',
            "labelled events": " Give each stream its operators with `pipe`, and end in `results`.",
        }
        raise location.error(f"{taker} takes {taken}, but {before.name} gives {given}.{fix.get(given, '')}")


def _named(entry: object, what: str, known: Collection[str], location: SpecLocation) -> tuple[str, Any]:
    """An entry is a name, or a mapping of one name to its options."""
    mapping = {entry: None} if isinstance(entry, str) else entry
    if not isinstance(mapping, dict) or not mapping:
        raise location.error(f"Expected the name of a {what}, or {{name: options}}, not {kind_of(entry)}.")
    name, *others = sorted(mapping, key=lambda key: key not in known)
    if name not in known:
        why = misplaced(name) or str(unknown_name(what, name, known))
        meant = [value for value in mapping.values() if isinstance(value, str) and value in known]
        if others or meant or name == "model":
            why += f" The name comes first, with the options under it: {{{[*meant, *known][0]}: {{...}}}}."
        raise location.inside(name).error(why, name)
    if others:
        other = others[0]
        fix = "give it an entry of its own" if other in known else f"put it under {name}"
        fix = _TO_THE_TOP if other in SECTIONS else fix
        raise location.inside(other).error(f"{other!r} stands beside {name}: {fix}.", other)
    return name, mapping[name]


def _call(function: Function, given: Any, location: SpecLocation, makes_operator: bool = False) -> Invocation:
    known, title, options = parameters(function), function.__name__, {}
    given_at_run_time = "input" if takes_input(function) else None
    for name, value, at in _spelled_out(function, given, location):
        _check_option(function, name, value, at)
        annotation = known[name].annotation
        if annotation is Any and function.__module__.startswith("rxllm."):
            annotation = Mapping[str, Any]  # we take a type or its JSON Schema, and only the latter is data
        is_left_out = value is None and (known[name].default is None or name == given_at_run_time)
        if not is_left_out:
            options[name] = _value(value, annotation, at)
    for name, parameter in known.items():
        if parameter.default is parameter.empty and name not in options and name != given_at_run_time:
            raise location.error(f"{title} needs the option {name!r}.")
    call = Invocation(function, options)
    if location.tries_calls:
        with location.blamed():
            made = call.make(fallback="")  # so that its own checks run now. Nothing is sent.
        if makes_operator and not callable(made):
            raise location.error(f"{title} must return an operator, not a {type(made).__name__}.")
    return call


def _check_option(function: Function, name: str, value: object, at: SpecLocation) -> None:
    """Refuses an option that the function does not have, or that a spec may not set."""
    known, title = parameters(function), function.__name__
    if name in guards.CONNECTION or (name == "wire" and "model" in known):
        raise at.error(guards.USE_A_NAMED_MODEL)
    if name not in known:
        if name in SECTIONS:
            raise at.error(f"This is not an option of {title}: {_TO_THE_TOP}.")
        if title == "chat" and name in SPEC_OPTIONS[FUNCTIONS["source"]["loop"]]:
            raise at.error('This is an option of loop. Write "loop" in place of "chat".')
        raise at.error(unknown_name(f"{title} option", name, known.keys() - guards.CONNECTION), name)
    listed = settings_options(function)
    allowed = SPEC_OPTIONS.get(function, known) if listed is None else listed
    if name not in allowed and value is not None:
        raise at.error(_NOT_DATA)


def _spelled_out(
    function: Function, given: Any, location: SpecLocation
) -> list[tuple[str, Any, SpecLocation]]:
    """Each option's name, value and location, also in the forms `retry: 3` and `budget: {tokens: 9}`."""
    known = parameters(function)
    if given is None or given == {}:
        return []
    if not known:
        raise location.error(f"{function.__name__} has no options. Give its name alone.")
    first = next(iter(known.values()))
    if isinstance(given, dict):
        is_the_only_option = len(SPEC_OPTIONS.get(function, known)) == 1
        is_expected = first.default in (first.empty, ()) or first.annotation is Any
        if is_the_only_option and is_expected and first.name not in given:
            return [(first.name, given, location)]
        return [(name, value, location / name) for name, value in given.items()]
    if first.kind is first.KEYWORD_ONLY and first.default != ():
        raise location.error(f"Name the option of {function.__name__} that this is for: {', '.join(known)}.")
    return [(first.name, given, location.unwritten(first.name))]


def _value(value: Any, annotation: Any, location: SpecLocation) -> Any:
    """Reads an option's value as whichever member of its annotated type fits what was written."""
    options = alternatives(annotation)
    if (value is None and type(None) in options) or Any in options or object in options:
        return value
    mapping = next((each for each in options if _is_a(each, Mapping)), None)
    listing = next((each for each in options if _is_a(each, Iterable) and each is not mapping), None)
    record = next((each for each in options if _is_settings(each)), None)
    if annotation == Input:
        return _input(value, location)
    if listing and isinstance(value, list):
        return [_value(item, _element(listing), location / at) for at, item in enumerate(value)]
    # Some options take one thing or a mapping of them, as `rates` does. The mapping is nested a level deeper.
    if reader := next(filter(None, (_reader(each, value) for each in options)), None):
        if not (mapping and _holds_sources(value)):
            return reader(value, location)
    elif record and isinstance(value, dict) and not (mapping and _holds_mappings(value)):
        call = _call(record, value, location)
        # An object such as a Budget has state, so it is made anew for each run.
        return call.make() if settings_options(record) is None else call
    if mapping and isinstance(value, dict):
        return {key: _value(item, _element(mapping), location / key) for key, item in value.items()}
    if scalars := [each for each in options if is_scalar(each)]:
        return read_scalar(value, scalars, location)
    if listing:
        return [_value(value, _element(listing), location)]
    if any((get_origin(each) or each) is Callable for each in options) and not (record or mapping):
        return read_function(value, location)
    if record or mapping:
        fields = f" of {', '.join(settings_options(record) or parameters(record))}" if record else ""
        raise location.error(f"Expected a mapping{fields}, not {kind_of(value)}.")
    raise location.error(_NOT_DATA)


def _is_a(option: Any, base: type) -> bool:
    kind = get_origin(option) or option
    return isinstance(kind, type) and issubclass(kind, base) and not issubclass(kind, str | bytes)


def _is_settings(option: Any) -> bool:
    is_plain_struct = _is_a(option, Struct) and option not in get_args(Event)
    return is_plain_struct or settings_options(option) is not None


def _element(option: Any) -> Any:
    return next((each for each in reversed(get_args(option)) if each is not ...), Any)


def _holds_mappings(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and all(isinstance(item, dict) for item in value.values())


def _holds_sources(value: Any) -> bool:
    return _holds_mappings(value) and any(item.keys() & FUNCTIONS["source"].keys() for item in value.values())


def _reader(option: Any, value: object) -> Callable[[Any, SpecLocation], Any] | None:
    """For the types that a spec spells in a way of its own."""
    kind = get_origin(option) or option
    if is_operator_type(option):
        return partial(_nested_entry, "operator", item_type(get_args(option)[1]))
    if is_observable_type(option) and item_type(option) is not Any:  # that would be a signal
        return partial(_nested_entry, "source", item_type(option))
    if kind in (Reasoning, re.Pattern) and not isinstance(value, dict):
        return None  # plain text will do for these
    readers = {
        Model: _model,
        Tool: read_tool,
        TextEventTarget: read_target,
        PathLike: _path,
        StopCondition: _condition,
        Reasoning: _scripted,  # it occurs only among the items of a script
        re.Pattern: _regex,
    }
    return readers.get(kind)


def _nested_entry(role: Role, items: Any, value: Any, location: SpecLocation) -> Invocation:
    call = read_entry(value, role, location)
    check_fit(call, items, "This option", location)
    return call


def _model(value: Any, location: SpecLocation) -> Any:
    if isinstance(value, dict) and value.keys() & {*guards.CONNECTION, "id", "provider", "wire"}:
        raise location.error(guards.USE_A_NAMED_MODEL)
    if not isinstance(value, str):
        return read_entry(value, "model", location)
    if value == "fake":
        raise location.error('A scripted model needs its replies: {fake: "Hello."}.')
    try:
        guards.check_model_name(value)
    except ValueError as error:
        raise location.error(error, value) from None
    return value


def _input(value: Any, location: SpecLocation) -> Any:
    if not isinstance(value, list | dict):
        return read_scalar(value, [str], location)
    if isinstance(value, dict) and len(value) == 1 and None in value.values():
        raise location.error(f'YAML reads this as a mapping. Put it in quotes: "{{{next(iter(value))}}}".')
    with location.blamed():
        normalize(value)
    return value


def _path(value: Any, location: SpecLocation) -> guards.LocalPath:
    path = guards.LocalPath(read_scalar(value, [str], location), location.folder, option=location.keys[-1])
    with location.blamed():
        fspath(path)
    return path


def _condition(value: Any, location: SpecLocation) -> Invocation:
    return read_entry(value, "condition", location)


def _scripted(value: Any, location: SpecLocation) -> Any:
    name, options = _named(value, "reply item", SCRIPTED, location)
    return _call(SCRIPTED[name], options, location.inside(name)).make()


def _regex(value: Any, location: SpecLocation) -> re.Pattern[str]:
    _, text = _named(value, "kind of pattern", ["regex"], location)
    with location.blamed():
        return re.compile(str(read_scalar(text, [str], location / "regex")))
