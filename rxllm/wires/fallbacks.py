"""Stand-ins for what an API has no field for."""

from typing import Any

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.parts import File
from rxllm.wires.media import plain_text_of
from rxllm.wires.request import Request


def function_tools(request: Request) -> list[dict[str, Any]]:
    """For an API that cannot name the tool to call: the named tool is the only one on offer."""
    return [
        {
            "type": "function",
            "function": {"name": tool.name, "description": tool.description, "parameters": tool.parameters},
        }
        for tool in request.tools
        if request.named_tool in (None, tool.name)
    ]


def file_as_text(file: File) -> str:
    """For an API that takes no files."""
    text = plain_text_of(file)
    if text is None:
        name = file.name or file.url or file.media_type
        raise MisuseError(f"This API reads only text files given as `data`, not {name!r}.")
    return f"{file.name}:\n{text}" if file.name else text
