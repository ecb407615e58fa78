"""Forms that several APIs share, and substitutes for what an API has no field for."""

from collections.abc import Iterable
from typing import Any

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.parts import File, ToolCall, ToolSpec
from rxllm.wires.media import plain_text_of
from rxllm.wires.request import Request


def function_tool(tool: ToolSpec) -> dict[str, Any]:
    """A tool in the form of OpenAI's chat API, which several others share."""
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def function_call(call: ToolCall) -> dict[str, Any]:
    """A call in the same form."""
    function = {"name": call.name, "arguments": call.arguments_text}
    return {"id": call.id, "type": "function", "function": function}


def chosen_tools(request: Request) -> Iterable[ToolSpec]:
    """The tools, for an API that cannot name the one to call: a named tool is the only one on offer."""
    return (tool for tool in request.tools if request.named_tool in (None, tool.name))


def file_as_text(file: File) -> str:
    """The contents of a file under its name, for an API that takes no files."""
    text = plain_text_of(file)
    if text is None:
        name = file.name or file.url or file.media_type
        raise MisuseError(f"This API reads only text files given as `data`, not {name!r}.")
    return f"{file.name}:\n{text}" if file.name else text
