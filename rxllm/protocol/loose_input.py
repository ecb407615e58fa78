"""Reads one message as users write it: a string, one of ours, or an OpenAI-style dict."""

from base64 import b64decode
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote_to_bytes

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
_CONTENT_KEYS = ("content", "tool_calls", "refusal", "reasoning_content", "reasoning")


def to_message(item: object, position: int) -> Message:
    try:
        if isinstance(item, str):
            return Message.user(item)
        if isinstance(item, Message):
            if item.role not in _ROLES.values():
                raise unknown_name("role", item.role, set(_ROLES.values()))
            if type(item.content) is tuple and all(isinstance(part, Part) for part in item.content):
                return item
            return msgspec.structs.replace(item, content=tuple(_parts(item.content)))
        if isinstance(item, Mapping):
            return _from_dict(item)
        if hasattr(item, "model_dump"):  # a message from the OpenAI SDK
            return _from_dict(item.model_dump())
        raise TypeError(f"expected a string, a Message or a dict, not {type(item).__name__}")
    except KeyError as error:
        raise MisuseError(f"Message {position} lacks the key {error}.") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise MisuseError(f"Message {position}: {error}") from None


def _from_dict(item: Mapping[str, Any]) -> Message:
    role = _ROLES.get(item["role"])
    if role is None:
        raise unknown_name("role", item["role"], _ROLES)
    if item.keys().isdisjoint(_CONTENT_KEYS):  # a misspelt key would otherwise send nothing, silently
        raise KeyError("content")
    parts = _parts(item.get("content"))
    if role == "tool" and not (parts and all(isinstance(part, ToolResult) for part in parts)):
        text = "".join(part.text for part in parts if isinstance(part, Text))
        media = tuple(part for part in parts if isinstance(part, Image | File))
        return Message.tool(ToolResult(item["tool_call_id"], text, item.get("name") or "", attachments=media))
    if role == "system" and not all(isinstance(part, Text) for part in parts):
        raise ValueError("a system message holds only text")
    reasoning = item.get("reasoning_content") or item.get("reasoning")
    if reasoning and isinstance(reasoning, str):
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
        case {"type": "file", "file": {"file_data": str(data)} as file}:
            return _file(data, file.get("filename"))
        case {"type": "input_file", "file_data": str(data)} | {"type": "input_file", "file_url": str(data)}:
            return _file(data, item.get("filename"))
        case {"type": "input_audio", "input_audio": {"data": str(data), "format": str(format)}}:
            return File(b64decode(data), f"audio/{format}")
    raise ValueError(f"cannot read the content part {repr(item)[:80]}")


def _file(data: str, name: str | None) -> File:
    """`data` is a URL, or bare base64, which holds no colon."""
    return File(*_located(data), name=name) if ":" in data else File(b64decode(data), name=name)


def _located(url: str) -> tuple[bytes | None, str | None, str | None]:
    if not url.startswith("data:"):
        return None, None, url
    header, _, data = url[5:].partition(",")
    raw = unquote_to_bytes(data)
    return b64decode(raw) if header.endswith(";base64") else raw, header.partition(";")[0] or None, None


def image_from_url(url: str) -> Image:
    """An image from a web address or a `data:` URL."""
    return Image(*_located(url))
