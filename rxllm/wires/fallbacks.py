"""Stand-ins for what an API has no field for."""

from typing import Any

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.parts import File
from rxllm.wires.history import media_type_of
from rxllm.wires.request import Request

_TEXT_SUBTYPES = ("json", "xml", "yaml", "javascript", "toml")


def function_tools(request: Request) -> list[dict[str, Any]]:
    """For an API that cannot name the tool to call: the named tool is the only one on offer."""
    named = request.tool_choice not in (None, "auto", "none", "required")
    return [
        {
            "type": "function",
            "function": {"name": tool.name, "description": tool.description, "parameters": tool.parameters},
        }
        for tool in request.tools
        if not named or tool.name == request.tool_choice
    ]


def file_as_text(file: File) -> str:
    """For an API that takes no files."""
    name, media_type = file.name or file.url or "file", media_type_of(file)
    if file.data is None or not (media_type.startswith("text/") or media_type.endswith(_TEXT_SUBTYPES)):
        raise MisuseError(f"This API reads only text files given as `data`, not {name!r} ({media_type}).")
    text = file.data.decode(errors="replace")
    return f"{file.name}:\n{text}" if file.name else text
