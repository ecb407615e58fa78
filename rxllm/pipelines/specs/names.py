"""Looks up the functions and objects that a spec names.

A notebook's cell can also name the notebook's variables. They come before what was registered, so that a
function which has been edited since is used as it now stands. A built-in entry is never replaced.
"""

from collections.abc import Callable, Mapping
from inspect import isfunction
from typing import Any

from rxllm.operators.event_target import TextEventTarget
from rxllm.pipelines.specs.calls import Function
from rxllm.pipelines.specs.location import SpecLocation
from rxllm.pipelines.specs.registry import LISTENERS, TOOLS
from rxllm.protocol.errors import unknown_name
from rxllm.runtime.naming import FUNCTIONS, SPEC_OPTIONS, Role, unnamed


def entries_for(role: Role, location: SpecLocation) -> Mapping[str, Function]:
    """The functions that an entry in this role can name."""
    if role not in ("operator", "sink") or not location.variables:
        return FUNCTIONS[role]
    built_in = {function.__name__ for function in SPEC_OPTIONS}
    own = {
        name: unnamed(value)
        for name, value in location.variables.items()
        if isfunction(value) and name not in built_in
    }
    return FUNCTIONS[role] | own


def read_tool(name: object, location: SpecLocation) -> Any:
    """The tool of this name."""
    found = _look_up("tool", name, TOOLS, _is_function, "register_tool", location)
    registered = TOOLS.get(str(name))
    return registered if registered and registered.function is found else found  # it may have settings


def read_target(name: object, location: SpecLocation) -> Any:
    """The event target of this name."""
    return _look_up("event target", name, LISTENERS, _is_target, "register_listener", location)


def read_function(name: object, location: SpecLocation) -> Any:
    """The listening function of this name."""
    return _look_up("function", name, LISTENERS, _is_function, "register_listener", location)


def _is_function(value: object) -> bool:
    return callable(value) and not isinstance(value, type)


def _is_target(value: object) -> bool:
    return isinstance(value, TextEventTarget)


def _look_up(
    what: str,
    name: object,
    registered: Mapping[str, Any],
    fits: Callable[[object], bool],
    registrar: str,
    location: SpecLocation,
) -> Any:
    candidates = [*registered.items(), *(location.variables or {}).items()]
    known = {key: value for key, value in candidates if fits(value)}
    if isinstance(name, str) and name in known:
        return known[name]
    why = unknown_name(what, name, known) if known else f"Unknown {what} {name!r}."
    if location.variables is not None:
        raise location.error(f"{why} Run the cell that defines it first.", name)
    raise location.error(f"{why} It gets its name from pipelines.{registrar}.", name)
