"""Reads the messages, system prompt and tools of a Messages API request. See `rxllm.wires.reading`."""

from itertools import groupby

from msgspec.structs import replace

from rxllm.protocol.loose_input import from_base64
from rxllm.protocol.messages import Message, Role
from rxllm.protocol.parts import (
    Citation,
    File,
    Image,
    Part,
    ProviderPart,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
)
from rxllm.wires.reading import content
from rxllm.wires.reading.content import CACHE_KEYS, cache_of, checked, parts_of
from rxllm.wires.reading.conversation import Conversation
from rxllm.wires.reading.fields import (
    Fields,
    at,
    check_keys,
    each,
    fields_of,
    json_copy,
    known,
    missing,
    nested,
    optional,
    provider_fields,
    quoted,
    string,
)

WIRE = "anthropic"

_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
# A response can be passed back as a message. These keys report on the request that it answered.
_REPORTS = ("usage", "stop_sequence", "stop_details", "context_management", "diagnostics")
_MESSAGE_KEYS = known(
    "type", "role", "content", "name", "model", "stop_reason", "container", *_REPORTS, *CACHE_KEYS
)
_TEXT_KEYS = known("type", "text", "citations", *CACHE_KEYS)
_CALL_KEYS = ("type", "id", "name", "input", *CACHE_KEYS)
# "toolset_name" repeats that of the call.
_RESULT_KEYS = known("type", "tool_use_id", "content", "is_error", "name", "toolset_name", *CACHE_KEYS)
_PROVIDER_BLOCKS = ("compaction", "container_upload", "fallback", "mcp_tool_listing")
_COMMON_BLOCKS = ("tool_use", "tool_result", "image", "document", "redacted_thinking")


def read_messages(body: object) -> tuple[Message, ...]:
    """Reads the conversation of a request. Each block of `system` comes first, as a system message.

    Args:
        body: The parsed JSON of the request.

    Raises:
        MisuseError: Something cannot be read. The error gives its position and the cause.

    Example:
        ```python
        from rxllm.wires.anthropic.reader import read_messages

        messages = read_messages({"system": "Be brief.", "messages": [{"role": "user", "content": "Hi."}]})
        assert [message.role for message in messages] == ["system", "user"]
        ```
    """
    fields = at("The request", fields_of, body)
    conversation = Conversation()
    for part in parts_of(fields, "system", _block):
        conversation.add(at("system", checked, Message("system", (part,))))
    each(fields, "messages", lambda item: add_message(conversation, fields_of(item)), "Message {}")
    return conversation.messages()


def read_tools(body: object) -> tuple[ToolSpec, ...]:
    """Reads the tools of a request.

    Args:
        body: The parsed JSON of the request.

    Raises:
        MisuseError: A tool is malformed, or is one of Anthropic's own, such as web search.

    Example:
        ```python
        from rxllm.wires.anthropic.reader import read_tools

        (tide,) = read_tools({"tools": [{"name": "tide", "input_schema": {}, "strict": True}]})
        assert tide.strict
        ```
    """
    return tuple(each(at("The request", fields_of, body), "tools", _tool))


def _tool(value: object) -> ToolSpec:
    fields = fields_of(value)
    content.check_tool_type(fields, "custom")
    return content.tool_of(fields, "input_schema", "eager_input_streaming")  # arguments always stream


def is_own_block(block: Fields) -> bool:
    """Whether only this API writes such a block."""
    type = block.get("type")
    if type == "text":
        return bool(block.get("citations"))
    if type == "thinking":
        return isinstance(block.get("thinking"), str)  # Mistral's is a list
    return isinstance(type, str) and (type in _COMMON_BLOCKS or _is_provider_block(type))


def _is_provider_block(type: str) -> bool:
    return type in _PROVIDER_BLOCKS or type.endswith(("_tool_use", "_tool_result"))


def add_message(conversation: Conversation, fields: Fields) -> None:
    """Adds one message. The tool results in a user's message become a tool message."""
    role = content.role_of(fields, _ROLES)
    if fields.get("content") is None:
        raise missing("content")
    check_keys(fields, _MESSAGE_KEYS)
    parts = parts_of(fields, "content", _assistant_block if role == "assistant" else _user_block)
    content.mark_last(parts, cache_of(fields))
    name = optional(fields, "name", str)
    if role == "assistant":
        message = _answer(parts, name, fields)
        is_plain_text = message.wire is None and all(isinstance(part, Text) for part in parts)
        conversation.add(message, is_piece=not is_plain_text)
    elif role == "system" or not parts:
        conversation.add(checked(Message(role, tuple(parts), name=name)))
    else:
        for are_results, run in groupby(parts, lambda part: isinstance(part, ToolResult)):
            held = tuple(run)
            conversation.add(
                Message("tool", held) if are_results else checked(Message(role, held, name=name))
            )


def _answer(parts: list[Part], name: str | None, fields: Fields) -> Message:
    if fields.get("container") is not None:
        parts.append(nested(fields, "container", _container))
    model = optional(fields, "model", str)
    return Message(
        "assistant",
        tuple(parts),
        model=model,
        wire=WIRE if model or any(map(_is_bound, parts)) else None,
        response_model=model,
        response_id=optional(fields, "id", str) if model else None,
        provider_reason=optional(fields, "stop_reason", str),
        name=name,
    )


def _container(fields: Fields) -> ProviderPart:
    string(fields, "id")
    return ProviderPart("container", provider_fields(fields))


def _is_bound(part: Part) -> bool:
    """Whether the part holds something that only this API can take back."""
    match part:
        case Reasoning():
            return bool(part.signature or part.encrypted_content)
        case Text():
            return bool(part.citations)
        case ToolCall():
            return bool(part.provider_data)
    return isinstance(part, ProviderPart)


def _assistant_block(block: Fields) -> Part:
    type = string(block, "type")
    if not _is_provider_block(type):
        return _block(block)
    name = optional(block, "name", str)
    optional(block, "id", str)
    optional(block, "tool_use_id", str)
    return ProviderPart(type, provider_fields(block), name if type.endswith("tool_use") else None)


def _user_block(block: Fields) -> Part:
    if block.get("type") != "tool_result":
        return _block(block)
    check_keys(block, _RESULT_KEYS)
    return content.result_of(string(block, "tool_use_id"), parts_of(block, "content", _block), block)


def _block(block: Fields) -> Part:
    match type := string(block, "type"):
        case "text":
            check_keys(block, _TEXT_KEYS)
            return Text(string(block, "text"), tuple(each(block, "citations", _cited)), cache=cache_of(block))
        case "thinking" | "redacted_thinking":
            return read_thinking(block)
        case "tool_use":
            call = content.call_of(string(block, "id"), string(block, "name"), block.get("input"))
            others = provider_fields({key: value for key, value in block.items() if key not in _CALL_KEYS})
            others.pop("index", None)  # left by clients that fold a stream
            return replace(call, provider_data=others or None, cache=cache_of(block))
        case "image":
            check_keys(block, known("type", "source", *CACHE_KEYS))
            return Image(*nested(block, "source", _source), cache=cache_of(block))
        case "document":
            return _document(block)
    raise content.unknown_part(type)


def read_thinking(value: object) -> Reasoning:
    """Reads a `thinking` or `redacted_thinking` block."""
    block = fields_of(value)
    if block.get("type") == "redacted_thinking":
        check_keys(block, known("type", "data"))
        return Reasoning("", encrypted_content=string(block, "data"))
    check_keys(block, known("type", "thinking", "signature"))
    return Reasoning(string(block, "thinking"), optional(block, "signature", str) or None)


def _cited(value: object) -> Citation:
    cited = json_copy(fields_of(value))
    if optional(cited, "document_index", int) is None:
        cited.pop("document_index", None)
    return Citation(
        url=optional(cited, "url", str),
        title=optional(cited, "title", str) or optional(cited, "document_title", str),
        cited_text=optional(cited, "cited_text", str),
        provider_data=cited,
    )


def _document(block: Fields) -> File:
    check_keys(block, known("type", "source", "title", "context", "citations", *CACHE_KEYS))
    data, media_type, url = nested(block, "source", _source)
    settings = provider_fields(
        {"citations": block.get("citations"), "context": optional(block, "context", str)}
    )
    # The API fetches only PDFs, and other APIs need to be told the type.
    media_type = media_type or "application/pdf"
    return File(data, media_type, url, optional(block, "title", str), settings or None, cache_of(block))


def _source(source: Fields) -> tuple[bytes | None, str | None, str | None]:
    type = string(source, "type")
    if type == "file":
        raise content.stored_file()
    if type not in ("base64", "text", "url"):
        raise ValueError(f"cannot read a source of type {quoted(type)}. Give base64, text or a URL.")
    if type == "url":
        check_keys(source, known("type", "url"))
        return None, None, string(source, "url")
    check_keys(source, known("type", "data", "media_type"))
    data = string(source, "data")
    if type == "text":
        return data.encode(errors="replace"), optional(source, "media_type", str) or "text/plain", None
    return from_base64(data), string(source, "media_type"), None
