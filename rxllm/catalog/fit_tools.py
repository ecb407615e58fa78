"""Fits a request's tools to its model: their names, their schemas and the choice among them."""

from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from rxllm.catalog.models import Endpoint
from rxllm.catalog.options import ChatOptions
from rxllm.protocol.errors import MisuseError, unknown_name
from rxllm.protocol.json import dumps, loads
from rxllm.protocol.parts import ToolSpec
from rxllm.protocol.transcript import Transcript
from rxllm.tools import spec_of
from rxllm.wires import Request
from rxllm.wires.portable_schema import portable_parameters
from rxllm.wires.tool_names import PLAIN_NAMES, ToolNames, tool_names

_MODES = ("auto", "none", "required")


def declared_tools(transcript: Transcript, options: ChatOptions) -> tuple[ToolSpec, ...]:
    """The tools of a request, as the user declared them in its options and its system messages."""
    return transcript.tools(map(spec_of, options.get("tools") or ()))


def declared_names(endpoint: Endpoint, tools: tuple[ToolSpec, ...]) -> dict[str, str]:
    """`{name as sent: declared name}` for each of `declared_tools`. The dict is shared: only read it."""
    return _names(endpoint, tools).declared


def fitted_tools(endpoint: Endpoint, tools: tuple[ToolSpec, ...], choice: str | None) -> dict[str, Any]:
    """The fields of a `Request` that describe its tools."""
    names = _names(endpoint, tools)
    if not tools and choice not in (None, "auto", "none"):
        raise MisuseError(f"tool_choice={choice!r} asks for a tool call, but no tools were given.")
    if choice is not None and choice not in _MODES:
        if choice not in names.declared.values():
            raise unknown_name("tool_choice", choice, [*_MODES, *names.declared.values()])
        choice = names.sent(choice)
    if choice == "none" and "none-choice" in (endpoint.model.refuses or ()):
        tools, choice = (), None
    try:
        fitted = _fitted(dumps(tools), names)
    except TypeError as error:
        raise MisuseError(f"The tools cannot be written as JSON: {error}") from None
    return {"tools": fitted, "tool_names": names, "tool_choice": choice}


def without_forcing(request: Request) -> tuple[Request, str]:
    """The request and an instruction in words, for a model that cannot be made to call a tool."""
    which = f"the tool {request.named_tool}" if request.named_tool else "one of the tools"
    tools = tuple(tool for tool in request.tools if request.named_tool in (None, tool.name))
    return replace(request, tools=tools, tool_choice=None), f"Your next message must be a call of {which}."


def _names(endpoint: Endpoint, tools: tuple[ToolSpec, ...]) -> ToolNames:
    return tool_names(tuple([tool.name for tool in tools]), endpoint.rules.tool_names or PLAIN_NAMES)


@lru_cache(maxsize=256)
def _fitted(encoded: bytes, names: ToolNames) -> tuple[ToolSpec, ...]:
    """Every step of a run has the same tools. They come as JSON, since a schema cannot be hashed."""
    tools = [ToolSpec(**fields) for fields in loads(encoded.decode())]
    return tuple(replace(tool, name=names.sent(tool.name), parameters=_parameters(tool)) for tool in tools)


def _parameters(tool: ToolSpec) -> dict[str, Any]:
    try:
        return portable_parameters(tool.parameters)
    except (TypeError, AttributeError, ValueError) as error:
        raise MisuseError(
            f"The parameters of the tool {tool.name!r} are not a JSON Schema: {error}"
        ) from None
