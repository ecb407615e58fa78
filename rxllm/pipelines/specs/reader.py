"""From the data of a spec to calls. An entry's options, and their types, are its function's parameters."""

from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import pairwise
from os import PathLike, fspath
from typing import Any, get_args, get_origin

from msgspec import Struct

from rxllm.catalog.model import Model
from rxllm.pipelines.specs import guards
from rxllm.pipelines.specs.calls import (
    Call,
    Function,
    is_observable_type,
    is_operator_type,
    item_type,
    item_types,
    made,
    parameters,
)
from rxllm.pipelines.specs.places import Place
from rxllm.pipelines.specs.registry import FUNCTIONS, TOOLS, Role
from rxllm.pipelines.specs.text import plain
from rxllm.pipelines.specs.values import (
    SCRIPTED,
    alternatives,
    describe_items,
    is_scalar,
    kind_of,
    read_scalar,
)
from rxllm.protocol.errors import unknown_name
from rxllm.protocol.parts import Reasoning
from rxllm.protocol.transcript import Transcript, normalize
from rxllm.tools import Tool

VERSION = 1

_SECTIONS = ("version", "source", "operators", "sink")
_WHERE: dict[Role, str] = {"source": "source", "operator": "operators", "sink": "sink", "model": "model"}


def read_spec(data: object, place: Place) -> tuple[Call | None, list[Call]]:
    """The source, and then the operators with the sink as the last."""
    spec = plain(data, place)
    if not isinstance(spec, dict):
        raise place.error(f'A spec is a mapping with "source", "operators" and "sink", not {kind_of(spec)}.')
    if (version := spec.get("version", VERSION)) not in (VERSION, str(VERSION)):
        raise (place / "version").error(f"This rxllm reads version {VERSION} specs, not {version!r}.")
    for key in spec:
        if key not in _SECTIONS:
            raise (place / key).error(_unknown_section(key), key)
    operators = [] if spec.get("operators") is None else spec["operators"]
    if not isinstance(operators, list):
        raise (place / "operators").error(
            f'Expected a list, not {kind_of(operators)}. Each operator starts with "- " in YAML, '
            "and with [[operators]] in TOML.",
            operators,
        )
    entries: list[tuple[Any, Role, Place]] = [
        (entry, "operator", place / "operators" / at) for at, entry in enumerate(operators)
    ]
    if has_source := spec.get("source") is not None:
        entries.insert(0, (spec["source"], "source", place / "source"))
    if spec.get("sink") is not None:
        entries.append((spec["sink"], "sink", place / "sink"))
    placed = [(_entry(entry, role, at), at) for entry, role, at in entries]
    for (before, _), (after, at) in pairwise(placed):
        check_fit(before, after, at)
    calls = [call for call, _ in placed]
    return (calls[0], calls[1:]) if has_source else (None, calls)


def _unknown_section(key: str) -> str:
    if key in parameters(FUNCTIONS["source"]["chat"]):
        return f"This is an option of a source: source: {{chat: {{{key}: ...}}}}."
    return _misplaced(key) or str(unknown_name("key", key, _SECTIONS))


def _misplaced(name: str) -> str | None:
    roles = (role for role, functions in FUNCTIONS.items() if name in functions)
    return next((f'{name} belongs under "{_WHERE[role]}".' for role in roles), None)


def check_fit(before: Call, after: Call, place: Place) -> None:
    gives, takes = item_types(before.function)[1], item_types(after.function)[0]
    given, taken = describe_items(gives), describe_items(takes)
    if given and taken and not {*alternatives(gives)} & {*alternatives(takes)}:
        fix = ' Put {decode: "openai-chat"}, or another wire, between them.' if gives is bytes else ""
        first, second = before.function.__name__, after.function.__name__
        raise place.error(f"{second} takes {taken}, but {first} gives {given}.{fix}")


def _entry(entry: object, role: Role, place: Place) -> Call:
    name, options = _named(entry, role, FUNCTIONS[role], place)
    return _call(FUNCTIONS[role][name], options, place.inside(name))


def _named(entry: object, what: str, known: Collection[str], place: Place) -> tuple[str, Any]:
    """An entry is a name, or a mapping of one name to its options."""
    mapping = {entry: None} if isinstance(entry, str) else entry
    if not isinstance(mapping, dict) or not mapping:
        raise place.error(f"Expected the name of a {what}, or {{name: options}}, not {kind_of(entry)}.")
    name, *others = sorted(mapping, key=lambda key: key not in known)
    if name not in known:
        if others or not isinstance(mapping[name], dict | None):
            example = next(
                (value for value in mapping.values() if isinstance(value, str) and value in known), None
            )
            example = example or next(iter(known))
            hint = f" The name comes first, with the options under it: {{{example}: {{...}}}}."
        else:
            hint = ""
        raise place.inside(name).error(
            (_misplaced(name) or str(unknown_name(what, name, known))) + hint, name
        )
    if others:
        fix = "give it an entry of its own" if others[0] in known else f"put it under {name}"
        if others[0] in _SECTIONS:
            fix = "move it to the top level (in TOML, above the first [table])"
        raise place.inside(others[0]).error(f"{others[0]!r} stands beside {name}: {fix}.", others[0])
    return name, mapping[name]


def _call(function: Function, given: Any, place: Place) -> Call:
    known, title = parameters(function), function.__name__
    if given is None:
        given = {}
    elif not isinstance(given, dict):
        if not known:
            raise place.error(f"{title} has no options. Give its name alone.")
        first = next(iter(known.values()))
        if first.kind is first.KEYWORD_ONLY and first.default != ():
            raise place.error(f"Name the option of {title} that this is for: {', '.join(known)}.")
        given = {first.name: given}
    options = {}
    for name, value in given.items():
        at = place / name
        if name in guards.CONNECTION or (name == "wire" and "model" in known):
            raise at.error(guards.USE_A_NAMED_MODEL)
        if name in _SECTIONS and name not in known:
            raise at.error("Move this to the top level (in TOML, above the first [table]).")
        if name not in known:
            raise at.error(
                unknown_name(f"{title} option", name, known) if known else f"{title} has no options.", name
            )
        if value is not None or known[name].default is not None:
            options[name] = _value(value, known[name].annotation, at)
    for name, parameter in known.items():
        if parameter.default is parameter.empty and name not in options and name != "input":
            raise place.error(f"{title} needs the option {name!r}.")
    call = Call(function, options)
    if place.tries_calls:
        with place.blamed():
            call.make(fallback="")  # so that its own checks speak now. Sources are cold: nothing is sent.
    return call


def _value(value: Any, annotation: Any, place: Place) -> Any:
    options = alternatives(annotation)
    if value is None and type(None) in options:
        return None
    for option in options:
        if reader := _READERS.get(get_origin(option) or option):
            if option is not Reasoning or isinstance(value, dict):
                return reader(value, place)
        elif is_operator_type(option):
            return _entry(value, "operator", place)
        elif is_observable_type(option) and item_type(option) is not Any:
            return _entry(value, "source", place)
    if Any in options or object in options:
        return value
    scalars = [option for option in options if is_scalar(option)]
    mapping = next((option for option in options if _is_generic(option, Mapping)), None)
    listing = next(
        (option for option in options if _is_generic(option, Iterable) and option is not mapping), None
    )
    record = next((option for option in options if _is_record(option)), None)
    if isinstance(value, dict):
        nested = bool(value) and all(isinstance(item, dict) for item in value.values())
        if record and not (mapping and nested):
            return _record(record, value, place)
        if mapping:
            return {key: _value(item, _element(mapping), place / key) for key, item in value.items()}
    if listing and isinstance(value, list):
        return [_value(item, _element(listing), place / at) for at, item in enumerate(value)]
    if scalars:
        return read_scalar(value, scalars, place)
    if listing:
        return [_value(value, _element(listing), place)]
    if record or mapping:
        fields = f" of {', '.join(parameters(record))}" if record else ""
        raise place.error(f"Expected a mapping{fields}, not {kind_of(value)}.")
    raise place.error(
        "This option takes a function or an object, which a spec cannot hold. Set it in Python, "
        "in an operator of your own, and name that with pipelines.register_operator."
    )


def _is_generic(option: Any, base: type) -> bool:
    kind = get_origin(option) or option
    return isinstance(kind, type) and issubclass(kind, base) and not issubclass(kind, str | bytes)


def _element(option: Any) -> Any:
    return next((each for each in reversed(get_args(option)) if each is not ...), Any)


def _is_record(option: Any) -> bool:
    return isinstance(option, type) and issubclass(option, Struct)


def _record(kind: type, value: Any, place: Place) -> Any:
    call = _call(kind, value, place)
    return made(call) if issubclass(kind, Struct) else call  # what has state is made anew for each run


def _model(value: Any, place: Place) -> Any:
    if isinstance(value, dict) and value.keys() & {*guards.CONNECTION, "id", "provider", "wire"}:
        raise place.error(guards.USE_A_NAMED_MODEL)
    if not isinstance(value, str):
        return _entry(value, "model", place)
    if value == "fake":
        raise place.error('A scripted model needs its replies: {fake: "Hello."}.')
    try:
        guards.check_model_name(value)
    except ValueError as error:
        raise place.error(error, value) from None
    return value


def _input(value: Any, place: Place) -> Any:
    if not isinstance(value, list | dict):
        return read_scalar(value, [str], place)
    with place.blamed():
        normalize(value)
    return value


def _tool(value: Any, place: Place) -> Tool:
    if isinstance(value, str) and value in TOOLS:
        return TOOLS[value]
    why = unknown_name("tool", value, TOOLS) if TOOLS else f"Unknown tool {value!r}."
    raise place.error(f"{why} A tool gets its name from pipelines.register_tool.", value)


def _path(value: Any, place: Place) -> guards.LocalPath:
    path = guards.LocalPath(read_scalar(value, [str], place), place.folder)
    with place.blamed():
        fspath(path)
    return path


def _scripted(value: Any, place: Place) -> Any:
    name, options = _named(value, "reply item", SCRIPTED, place)
    return _call(SCRIPTED[name], options, place.inside(name)).make()


# The types that a spec spells in a way of its own. Only a script's items can be `Reasoning`.
_READERS: dict[Any, Callable[[Any, Place], Any]] = {
    Model: _model,
    Transcript: _input,
    Tool: _tool,
    PathLike: _path,
    Reasoning: _scripted,
}
