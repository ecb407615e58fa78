"""Reads the messages and tools of a Chat Completions request. See `rxllm.wires.reading`.

It also reads what compatible servers and gateways add to the format.
"""

from msgspec.structs import replace

from rxllm.protocol.loose_input import from_base64, from_url
from rxllm.protocol.messages import Message, Role
from rxllm.protocol.parts import File, Image, Part, Reasoning, Text, ToolResult, ToolSpec
from rxllm.wires.anthropic.reader import read_thinking
from rxllm.wires.openai_chat.answer_reader import ANSWER_KEYS, legacy_call_id, read_answer
from rxllm.wires.openai_responses import reader as responses
from rxllm.wires.reading import content
from rxllm.wires.reading.content import CACHE_KEYS, cache_of, parts_of
from rxllm.wires.reading.fields import (
    Fields,
    at,
    check_keys,
    each,
    fields_of,
    known,
    missing,
    nested,
    optional,
    string,
)

ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}

_MESSAGE_KEYS = known("role", "content", "name", *CACHE_KEYS)
_ASSISTANT_KEYS = _MESSAGE_KEYS | ANSWER_KEYS
_RESULT_KEYS = _MESSAGE_KEYS | {"tool_call_id", "is_error"}
_TEXT_KEYS = known("type", "text", *CACHE_KEYS)


def read_messages(body: object) -> tuple[Message, ...]:
    """Reads the conversation of a request. In this API, the system prompt is among the messages.

    Args:
        body: The parsed JSON of the request.

    Raises:
        MisuseError: Something cannot be read. The error gives its position and the cause.

    Example:
        ```python
        from rxllm.wires.openai_chat.reader import read_messages

        (message,) = read_messages({"messages": [{"role": "user", "name": "pilot", "content": "Wait."}]})
        assert (message.name, message.text) == ("pilot", "Wait.")
        ```
    """
    fields = at("The request", fields_of, body)
    return tuple(each(fields, "messages", lambda item: read_message(fields_of(item)), "Message {}"))


def read_tools(body: object) -> tuple[ToolSpec, ...]:
    """Reads the `tools` of a request, and its legacy `functions`.

    Args:
        body: The parsed JSON of the request.

    Raises:
        MisuseError: A tool is malformed, or is not a function.

    Example:
        ```python
        from rxllm.wires.openai_chat.reader import read_tools

        (tide,) = read_tools({"tools": [{"type": "function", "function": {"name": "tide", "strict": True}}]})
        assert tide.strict
        ```
    """
    fields = at("The request", fields_of, body)
    return (*each(fields, "tools", _tool), *each(fields, "functions", _function))


def _tool(value: object) -> ToolSpec:
    fields = fields_of(value)
    content.check_tool_type(fields, "function")
    tool = nested(fields, "function", _function)
    check_keys(fields, known("type", "function", *CACHE_KEYS))
    return replace(tool, cache=cache_of(fields) or tool.cache)


def _function(value: object) -> ToolSpec:
    return content.tool_of(fields_of(value), "parameters")


def read_message(fields: Fields) -> Message:
    """Reads one message."""
    role = content.role_of(fields, ROLES)
    if "content" not in fields and (role != "assistant" or ANSWER_KEYS.isdisjoint(fields)):
        raise missing("content")
    parts = parts_of(fields, "content", read_part)
    if role == "tool":
        return _results(fields, parts)
    wire = None
    if role == "assistant":
        check_keys(fields, _ASSISTANT_KEYS)
        parts, wire = read_answer(fields, parts, read_part)
    else:
        check_keys(fields, _MESSAGE_KEYS)
    content.mark_last(parts, cache_of(fields))
    return content.checked(Message(role, tuple(parts), wire=wire, name=optional(fields, "name", str)))


def _results(fields: Fields, parts: list[Part]) -> Message:
    check_keys(fields, _RESULT_KEYS)
    if parts and isinstance(parts[0], ToolResult) and all(isinstance(part, ToolResult) for part in parts):
        return Message("tool", tuple(parts))
    is_legacy = fields["role"] == "function" and not fields.get("tool_call_id")
    call_id = legacy_call_id(string(fields, "name")) if is_legacy else string(fields, "tool_call_id")
    return Message("tool", (content.result_of(call_id, parts, fields),))


def read_part(block: Fields) -> Part:
    """Reads one block of a message's content."""
    match type := string(block, "type"):
        case "text":
            check_keys(block, _TEXT_KEYS)
            return Text(string(block, "text"), cache=cache_of(block))
        case "image_url" | "video_url" | "file" | "input_audio":
            check_keys(block, known("type", type, *CACHE_KEYS))
            if isinstance(block.get(type), str) and type.endswith("_url"):
                block = block | {type: {"url": block[type]}}
            media = nested(block, type, _MEDIA[type])
            return replace(media, cache=cache) if (cache := cache_of(block)) else media
        case "document_url":  # Mistral
            check_keys(block, known("type", "document_url", "document_name", *CACHE_KEYS))
            name = optional(block, "document_name", str)
            return File(*from_url(string(block, "document_url")), name, cache=cache_of(block))
        case "thinking" if isinstance(block.get("thinking"), list):  # Mistral
            check_keys(block, known("type", "thinking", "closed"))
            thoughts = content.checked(
                Message("system", tuple(parts_of(block, "thinking", responses.read_part)))
            )
            return Reasoning(thoughts.text)
        case "thinking" | "redacted_thinking":
            return read_thinking(block)
    return responses.read_part(block)  # people mix up the blocks of OpenAI's two APIs


def _image(fields: Fields) -> Image | File:
    check_keys(fields, known("url", "detail"))
    return Image(*from_url(string(fields, "url")), content.detail_of(fields))


def _video(fields: Fields) -> Image | File:
    check_keys(fields, known("url"))
    from mimetypes import guess_type

    data, media_type, url = from_url(string(fields, "url"))
    # The encoders know a video by its type, and a link to a page such as YouTube's implies none.
    guessed = guess_type("video." + (url or "").partition("?")[0].rpartition(".")[2][:8])[0] or ""
    return File(data, media_type or (guessed if guessed.startswith("video/") else "video/mp4"), url)


def _file(fields: Fields) -> Image | File:
    if fields.get("file_id"):
        raise content.stored_file()
    check_keys(fields, known("file_data", "filename"))
    return File(*content.file_at(string(fields, "file_data")), optional(fields, "filename", str))


def _audio(fields: Fields) -> Image | File:
    check_keys(fields, known("data", "format"))
    return File(from_base64(string(fields, "data")), f"audio/{string(fields, 'format')}")


_MEDIA = {"image_url": _image, "video_url": _video, "file": _file, "input_audio": _audio}
