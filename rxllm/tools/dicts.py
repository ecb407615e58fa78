"""Reads a tool that is written as a dict, for OpenAI's chat or Responses API, for Anthropic's, or for MCP."""

from collections.abc import Mapping
from typing import Any

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.parts import CacheMarker, ToolSpec


def spec_from_dict(given: Any) -> ToolSpec:
    """Raises `MisuseError` for anything but a function tool."""
    inner = given.get("function", given) if isinstance(given, Mapping) else None
    # The chat shape nests its fields, and people put `strict` and `cache_control` at either level.
    fields = {**given, **inner} if isinstance(inner, Mapping) else {}
    name, strict = fields.get("name"), fields.get("strict")
    schema = fields.get("parameters") or fields.get("input_schema") or fields.get("inputSchema")
    # To Anthropic a "custom" tool is a function. To OpenAI it takes free text, and has a `format`.
    is_function = fields.get("type") in (None, "function", "custom") and "format" not in fields
    if not (is_function and name and isinstance(name, str)):
        raise MisuseError(f"Not a tool: {given!r}. A provider's own tools go in provider_options['tools'].")
    if not isinstance(strict, bool | None):
        raise MisuseError(f"`strict` of the tool {name} is True or False, not {strict!r}.")
    return ToolSpec(
        name,
        fields.get("description") or "",
        schema or {"type": "object", "properties": {}},
        strict=strict,
        cache=_cache_marker(name, fields.get("cache_control")),
    )


def _cache_marker(name: str, control: Any) -> CacheMarker | None:
    if control is None:
        return None
    if not isinstance(control, Mapping) or control.get("ttl") not in (None, "5m", "1h"):
        raise MisuseError(
            f'`cache_control` of the tool {name} is {{"type": "ephemeral"}}, with a "ttl" of "5m" or "1h" '
            f"or none, not {control!r}."
        )
    return "long" if control.get("ttl") == "1h" else "short"
