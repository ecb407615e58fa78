"""What a hook can decide about a call, and how a tool's return value becomes a result."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from rxllm.protocol.json import well_formed
from rxllm.protocol.parts import File, Image, Text, ToolCall, ToolResult
from rxllm.tools.schema import to_json_text


class Deny(Struct, frozen=True):
    """Do not run the call. The model is told the reason."""

    reason: str = ""


class Rewrite(Struct, frozen=True):
    """Run the call with these arguments. The message keeps the model's own."""

    arguments: Mapping[str, Any]


class Answer(Struct, frozen=True):
    """Do not run the call, and take this as what it returned."""

    value: Any


Decision = Deny | Rewrite | Answer | bool | None


def result_of(call: ToolCall, value: Any) -> ToolResult:
    """Text stays as it is, images and files are attached, and anything else becomes JSON."""
    if isinstance(value, ToolResult):
        return replace(value, call_id=call.id, name=call.name)
    items = value if isinstance(value, list | tuple) else [value]
    if attachments := tuple(item for item in items if isinstance(item, Image | File)):
        text = "\n".join(_text(item) for item in items if not isinstance(item, Image | File))
        return ToolResult(call.id, text, call.name, attachments=attachments)
    return ToolResult(call.id, _text(value), call.name)


def failure(call: ToolCall, why: str) -> ToolResult:
    return ToolResult(call.id, well_formed(why), call.name, is_error=True)


def _text(value: Any) -> str:
    if isinstance(value, str | Text):
        return well_formed(value if isinstance(value, str) else value.text)
    return "Done." if value is None else to_json_text(value)
