"""Reads one message as users write it: a string, one of ours, or an OpenAI-style dict."""

from base64 import b64decode
from collections.abc import Mapping
from typing import Any

import msgspec

from rxllm.protocol.arguments import read_call
from rxllm.protocol.errors import MisuseError, unknown_name
from rxllm.protocol.json import dumps
from rxllm.protocol.messages import Message, Role
from rxllm.protocol.parts import File, Image, Part, Reasoning, Refusal, Text, ToolResult

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
}


def to_message(item: object, position: int) -> Message:
    try:
        if isinstance(item, str):
            return Message.user(item)
        if isinstance(item, Message):
            if type(item.content) is tuple and all(isinstance(part, Part) for part in item.content):
                return item
            return msgspec.structs.replace(item, content=tuple(_parts(item.content)))
        if isinstance(item, Mapping):
            return _from_dict(item)
        raise TypeError(f"expected a string, a Message or a dict, not {type(item).__name__}")
    except KeyError as error:
        raise MisuseError(f"Message {position} lacks the key {error}.") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise MisuseError(f"Message {position}: {error}") from None


def _from_dict(item: Mapping[str, Any]) -> Message:
    role = _ROLES.get(item["role"])
    if role is None:
        raise unknown_name("role", item["role"], _ROLES)
    parts = _parts(item.get("content"))
    if role == "tool" and not (parts and all(isinstance(part, ToolResult) for part in parts)):
        text = "".join(part.text for part in parts if isinstance(part, Text))
        media = tuple(part for part in parts if isinstance(part, Image | File))
        return Message.tool(ToolResult(item["tool_call_id"], text, item.get("name") or "", attachments=media))
    if reasoning := item.get("reasoning_content") or item.get("reasoning"):
        parts.insert(0, Reasoning(reasoning))
    if refusal := item.get("refusal"):
        parts.append(Refusal(refusal))
    for call in item.get("tool_calls") or ():
        arguments = call["function"].get("arguments") or ""
        text = arguments if isinstance(arguments, str) else dumps(arguments).decode()
        parts.append(read_call(call["id"], call["function"]["name"], text))
    return Message(role, tuple(parts))


def _parts(content: Any) -> list[Part]:
    if content is None:
        return []
    return [_part(item) for item in (content if isinstance(content, list | tuple) else [content])]


def _part(item: Any) -> Part:
    if isinstance(item, Part):
        return item
    match item:
        case str(text) | {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            return Text(text)
        case {"type": "refusal", "refusal": str(text)}:
            return Refusal(text)
        case {"type": "image_url" | "input_image", "image_url": {"url": str(url)} | str(url)}:
            return Image(*_located(url))
        case {"type": "file", "file": {"file_data": str(url)} as file}:
            return File(*_located(url), name=file.get("filename"))
        case {"type": "input_audio", "input_audio": {"data": str(data), "format": str(format)}}:
            return File(b64decode(data), f"audio/{format}")
    raise ValueError(f"cannot read the content part {repr(item)[:80]}")


def _located(url: str) -> tuple[bytes | None, str | None, str | None]:
    if not url.startswith("data:"):
        return None, None, url
    header, _, data = url[5:].partition(",")
    return b64decode(data), header.partition(";")[0], None


def image_from_url(url: str) -> Image:
    """An image from a web address or a `data:` URL."""
    return Image(*_located(url))
