"""Looks up the functions and objects that a spec names."""

from collections.abc import Callable, Mapping
from typing import Any

from rxllm.operators.event_target import TextEventTarget
from rxllm.pipelines.specs.location import SpecLocation
from rxllm.pipelines.specs.registry import LISTENERS, TOOLS
from rxllm.protocol.errors import unknown_name


def read_tool(name: object, location: SpecLocation) -> Any:
    """The tool of this name."""
    return _look_up("tool", name, TOOLS, callable, "register_tool", location)


def read_target(name: object, location: SpecLocation) -> Any:
    """The event target of this name."""
    return _look_up("event target", name, LISTENERS, _is_target, "register_listener", location)


def read_function(name: object, location: SpecLocation) -> Any:
    """The listening function of this name."""
    return _look_up("function", name, LISTENERS, callable, "register_listener", location)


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
    known = {key: value for key, value in registered.items() if fits(value)}
    if isinstance(name, str) and name in known:
        return known[name]
    why = unknown_name(what, name, known) if known else f"Unknown {what} {name!r}."
    raise location.error(f"{why} It gets its name from pipelines.{registrar}.", name)
