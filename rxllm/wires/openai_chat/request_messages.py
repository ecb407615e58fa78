"""Writes the `messages` of a Chat Completions request."""

from collections.abc import Sequence
from typing import Any

from rxllm.protocol.messages import Message
from rxllm.protocol.parts import File, Image, Part, ProviderPart, Text, ToolCall, ToolResult
from rxllm.wires.cache_markers import marked
from rxllm.wires.fallbacks import function_call
from rxllm.wires.history import RECEIVED
from rxllm.wires.media import attachments_moved_out, base64_of, media_type_of, plain_text_of, url_of
from rxllm.wires.openai_chat.dialect import Dialect
from rxllm.wires.request import present
from rxllm.wires.system_prompt import joined

Json = dict[str, Any]

_WITH_MARKERS = ("cache_control", "breakpoints")
_AUDIO_FORMATS = {"mpeg": "mp3", "x-wav": "wav", "wave": "wav", "vnd.wave": "wav"}


def chat_messages(system: list[Text], history: list[Message], dialect: Dialect) -> list[Json]:
    """The system prompt and the history, in an order of roles that the server takes."""
    prompt = _content(system, dialect) if dialect.cache in _WITH_MARKERS else joined(system)
    messages: list[Json] = [{"role": "system", "content": prompt}] if system else []
    last_role = None
    for message in history:
        for turn in _turns(message, dialect):
            if message.name:
                turn["name"] = message.name
            role = turn["role"]
            if role == "user" and last_role == "tool" and not dialect.user_after_tool:
                messages.append({"role": "assistant", "content": RECEIVED})
            repeats_role = role == last_role and role != "tool"
            if repeats_role and dialect.alternate_roles and messages[-1].get("name") == message.name:
                messages[-1] = _merged(messages[-1], turn)
            else:
                messages.append(turn)
            last_role = role
    return messages


def as_blocks(content: str | list[Json]) -> list[Json]:
    """A message's content in its longer form."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _merged(first: Json, second: Json) -> Json:
    """Two turns of one role as one. Only the second can hold calls, so it is its reasoning that is kept."""
    earlier, later = first["content"], second.get("content")
    if later is None:
        return second | {"content": earlier}
    if isinstance(earlier, str) and isinstance(later, str):
        return second | {"content": f"{earlier}\n\n{later}"}
    return second | {"content": as_blocks(earlier) + as_blocks(later)}


def _turns(message: Message, dialect: Dialect) -> list[Json]:
    if message.role == "assistant":
        return [turn] if (turn := _assistant(message, dialect)) else []
    if message.role != "tool":
        content = _content(message.content, dialect)
        return [{"role": message.role, "content": content}] if content else []
    # A tool message holds only text.
    results = message.tool_results
    parts = attachments_moved_out(results)
    turns = [_result(part, dialect) for part in parts if isinstance(part, ToolResult)]
    if len(parts) > len(results):
        turns.append({"role": "user", "content": _content(parts, dialect)})
    return turns


def _result(result: ToolResult, dialect: Dialect) -> Json:
    content = (
        _content([Text(result.content, cache=result.cache)], dialect) if result.cache else result.content
    )
    return {"role": "tool", "tool_call_id": result.call_id, "content": content}


def _content(parts: Sequence[Part], dialect: Dialect) -> str | list[Json]:
    only = parts[0] if len(parts) == 1 else None
    if isinstance(only, Text) and not (only.cache and dialect.cache in _WITH_MARKERS):
        return only.text
    return [_marked_block(part, dialect) for part in parts if isinstance(part, Text | Image | File)]


def _marked_block(part: Text | Image | File, dialect: Dialect) -> Json:
    block = _block(part, dialect)
    if part.cache and dialect.cache == "breakpoints":
        block["prompt_cache_breakpoint"] = {"mode": "explicit"}
    return marked(block, part.cache) if dialect.cache == "cache_control" else block


def _block(part: Text | Image | File, dialect: Dialect) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Image):
        detail = (part.provider_data or {}).get("detail")
        return {
            "type": "image_url",
            "image_url": {"url": url_of(part)} | ({"detail": detail} if detail else {}),
        }
    if (text := plain_text_of(part)) is not None:
        return {"type": "text", "text": f"{part.name or 'File'}:\n\n{text}"}
    media_type = (part.media_type or "") if part.data is None else media_type_of(part)
    kind, _, subtype = media_type.partition("/")
    if kind == "video":
        return {"type": "video_url", "video_url": {"url": url_of(part)}}
    if kind == "audio":
        audio = {"data": base64_of(part), "format": _AUDIO_FORMATS.get(subtype, subtype)}
        return {"type": "input_audio", "input_audio": audio}
    if dialect.files == "document_url":  # Mistral
        return present(type="document_url", document_url=url_of(part), document_name=part.name)
    if dialect.files == "file-or-url" and part.url:  # OpenRouter
        data = part.url
    else:
        encoded = base64_of(part)
        data = f"data:{media_type};base64,{encoded}"
    return {"type": "file", "file": {"filename": part.name or f"file.{subtype or 'pdf'}", "file_data": data}}


def _assistant(message: Message, dialect: Dialect) -> Json | None:
    text, reasoning, field = message.text, message.reasoning, dialect.reasoning_field
    turn: Json = {"role": "assistant", "content": text} if text else {"role": "assistant"}
    if calls := message.tool_calls:
        turn["tool_calls"] = [function_call(call) | (call.provider_data or {}) for call in calls]
    elif not text:
        return None
    if dialect.cache in _WITH_MARKERS and text:
        markers = [part.cache for part in message.content if isinstance(part, Text | ToolCall) and part.cache]
        turn["content"] = _content([Text(text, cache=markers[-1] if markers else None)], dialect)
    for part in message.content:
        if isinstance(part, ProviderPart) and part.kind == "reasoning_details":
            return turn | part.data
    if field == "content" and reasoning:
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": reasoning}]}
        turn["content"] = [thinking, {"type": "text", "text": text}] if text else [thinking]
    elif field and (reasoning or (dialect.reasoning_required and "tool_calls" in turn)):
        turn[field] = reasoning or " "  # Moonshot takes an empty string for none
    return turn
