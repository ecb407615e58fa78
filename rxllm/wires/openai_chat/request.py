"""Writes a Chat Completions request. The defaults of `Dialect` are what most servers take."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from rxllm.protocol.messages import Message
from rxllm.protocol.parts import File, Image, Part, ProviderPart, Text, ToolCall
from rxllm.wires.closed_schema import closed_schema
from rxllm.wires.fallbacks import function_tools
from rxllm.wires.history import NO_OUTPUT, PLAIN_IDS, base64_of, media_type_of, sendable, url_of
from rxllm.wires.media import plain_text_of
from rxllm.wires.request import (
    HttpRequest,
    Request,
    cache_control,
    present,
    system_asking_for_json,
)

Json = dict[str, Any]

ReasoningControl = Literal[
    "effort",
    "effort-default",
    "object",
    "enabled",
    "thinking",
    "thinking-and-effort",
    "enable_thinking",
    "chat_template_kwargs",
]

_AUDIO_FORMATS = {"mpeg": "mp3", "x-wav": "wav", "wave": "wav", "vnd.wave": "wav"}


class Dialect(Struct, frozen=True, forbid_unknown_fields=True):
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    seed_field: str = "seed"
    stream_usage: bool = True
    call_ids: str = PLAIN_IDS
    named_tool_choice: bool = True  # llama.cpp takes a named choice for "auto"
    reasoning_control: ReasoningControl = "effort"
    reasoning_field: str | None = "reasoning_content"  # where its own reasoning goes back; Mistral: "content"
    reasoning_required: bool = False  # DeepSeek and Moonshot refuse a turn that has calls but no reasoning
    json_schema: Literal["plain", "strict", "json-object", "prompt"] = "plain"
    cache: Literal["cache_control", "retention"] | None = None  # None for a server that caches unasked
    files: Literal["file", "file-or-url", "document_url"] = "file"


def encode(request: Request) -> HttpRequest:
    dialect = request.flags(Dialect)
    asks = dialect.json_schema in ("json-object", "prompt")
    system = system_asking_for_json(request) if asks else request.transcript.system
    messages: list[Json] = [{"role": "system", "content": system}] if system else []
    for message in sendable(request, "openai-chat", dialect.call_ids):
        messages += _messages(message, dialect)
    if request.prompt_cache and dialect.cache == "cache_control":
        _mark_for_cache(messages, request)
    body = present(
        model=request.model,
        messages=messages,
        stream=True,
        stream_options={"include_usage": True} if dialect.stream_usage else None,
        **_tools(request, dialect),
        response_format=_response_format(request, dialect),
        temperature=request.temperature,
        top_p=request.top_p,
        top_k=request.top_k,
        stop=list(request.stop),
        prompt_cache_retention="24h"
        if (request.prompt_cache, dialect.cache) == ("long", "retention")
        else None,
        **{dialect.max_tokens_field: request.max_tokens, dialect.seed_field: request.seed},
        **_reasoning(request, dialect.reasoning_control),
    )
    return HttpRequest("/chat/completions", body)


def _tools(request: Request, dialect: Dialect) -> Json:
    if not request.tools:
        return {}
    if (name := request.named_tool) is None:
        return {"tools": function_tools(request), "tool_choice": request.tool_choice}
    if not dialect.named_tool_choice:
        return {"tools": function_tools(request), "tool_choice": "required"}
    every_tool = function_tools(replace(request, tool_choice=None))
    return {"tools": every_tool, "tool_choice": {"type": "function", "function": {"name": name}}}


def _response_format(request: Request, dialect: Dialect) -> Json | None:
    if (output := request.output) is None:
        return None
    is_object = output.schema.get("type") == "object"
    if dialect.json_schema in ("json-object", "prompt"):
        # Alibaba refuses JSON mode together with thinking.
        refused = dialect.reasoning_control == "enable_thinking" and request.reasoning not in (None, "off")
        has_json_mode = dialect.json_schema == "json-object" and not refused
        return {"type": "json_object"} if has_json_mode and is_object else None
    wanted: Json = {"name": output.name, "schema": output.schema}
    strict = dialect.json_schema == "strict" and is_object
    if strict and (closed := closed_schema(output.schema, optional_fields=False)):
        wanted |= {"schema": closed, "strict": True}
    return {"type": "json_schema", "json_schema": wanted}


def _reasoning(request: Request, control: ReasoningControl) -> Json:
    if request.reasoning is None:
        return {}
    level = None if request.reasoning == "off" else request.reasoning
    switch = {"type": "enabled" if level else "disabled"}
    match control:
        case "effort":
            return {"reasoning_effort": level or "none"}
        case "effort-default":  # Qwen on Groq
            return {"reasoning_effort": "default" if level else "none"}
        case "object":  # OpenRouter, Vercel
            return {"reasoning": {"effort": level or "none"}}
        case "enabled":  # Together
            return {"reasoning": {"enabled": bool(level)}}
        case "thinking":  # Z.ai, Moonshot
            return {"thinking": switch}
        case "thinking-and-effort":  # DeepSeek
            return {"thinking": switch, "reasoning_effort": level}
        case "enable_thinking":  # Alibaba
            return {"enable_thinking": bool(level), "thinking_budget": request.reasoning_budget}
        case "chat_template_kwargs":  # llama.cpp, vLLM. A template ignores the one that it does not know.
            return {"chat_template_kwargs": present(enable_thinking=bool(level), reasoning_effort=level)}


def _mark_for_cache(messages: list[Json], request: Request) -> None:
    """One mark for what all conversations share, and one for this conversation so far."""
    system = [message for message in messages[:1] if message["role"] == "system"]
    for message in (*system, *messages[-1:]):
        if content := message.get("content"):
            message["content"] = [{"type": "text", "text": content}] if isinstance(content, str) else content
            message["content"][-1]["cache_control"] = cache_control(request)


def _messages(message: Message, dialect: Dialect) -> list[Json]:
    if message.role == "assistant":
        return [_assistant(message, dialect)] if message.text or message.tool_calls else []
    if not (results := message.tool_results):
        return _user(message.content, dialect)
    answers: list[Json] = [
        {"role": "tool", "tool_call_id": result.call_id, "content": result.content or NO_OUTPUT}
        for result in results
    ]
    # A tool message holds only text.
    attachments: list[Part] = []
    for result in results:
        if result.attachments:
            attachments += [Text(f"From the tool call {result.call_id}:"), *result.attachments]
    return answers + _user(attachments, dialect)


def _user(parts: Sequence[Part], dialect: Dialect) -> list[Json]:
    if len(parts) == 1 and isinstance(parts[0], Text):
        return [{"role": "user", "content": parts[0].text}]
    blocks = [_block(part, dialect) for part in parts if isinstance(part, Text | Image | File)]
    return [{"role": "user", "content": blocks}] if blocks else []


def _block(part: Text | Image | File, dialect: Dialect) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": url_of(part)}}
    if (text := plain_text_of(part)) is not None:
        return {"type": "text", "text": f"{part.name or 'File'}:\n\n{text}"}
    media_type = part.media_type or "" if part.data is None else media_type_of(part)
    kind, _, subtype = media_type.partition("/")
    if kind in ("image", "video"):
        return {"type": f"{kind}_url", f"{kind}_url": {"url": url_of(part)}}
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


def _assistant(message: Message, dialect: Dialect) -> Json:
    text, reasoning, field = message.text, message.reasoning, dialect.reasoning_field
    turn = present(role="assistant", content=text or None, tool_calls=list(map(_call, message.tool_calls)))
    for part in message.content:
        if isinstance(part, ProviderPart) and part.kind == "reasoning_details":
            return turn | part.data
    if field == "content" and reasoning:
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": reasoning}]}
        turn["content"] = [thinking, {"type": "text", "text": text}] if text else [thinking]
    elif field and (reasoning or (dialect.reasoning_required and "tool_calls" in turn)):
        turn[field] = reasoning or " "  # Moonshot takes an empty string for none
    return turn


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments_text}
    return {"id": call.id, "type": "function", "function": function, **(call.provider_data or {})}
