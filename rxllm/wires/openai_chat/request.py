"""Writes a Chat Completions request."""

from typing import Any, Literal

from msgspec import Struct

from rxllm.protocol.messages import Message
from rxllm.protocol.parts import File, Image, Part, ProviderPart, Text, ToolCall
from rxllm.wires.history import PLAIN_IDS, sendable, url_of
from rxllm.wires.request import HttpRequest, Request, present


class Dialect(Struct, frozen=True, forbid_unknown_fields=True):
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    stream_usage: bool = True
    call_ids: str = PLAIN_IDS
    reasoning_field: str | None = "reasoning_content"  # where the model's own reasoning goes back


def encode(request: Request) -> HttpRequest:
    dialect = request.flags(Dialect)
    system = request.transcript.system
    messages: list[dict[str, Any]] = [{"role": "system", "content": system}] if system else []
    for message in sendable(request, "openai-chat", dialect.call_ids):
        messages += _messages(message, dialect)
    output = request.output
    body = present(
        model=request.model,
        messages=messages,
        stream=True,
        stream_options={"include_usage": True} if dialect.stream_usage else None,
        tools=[
            {
                "type": "function",
                "function": {"name": t.name, "description": t.description, "parameters": t.parameters},
            }
            for t in request.tools
        ],
        tool_choice=_tool_choice(request.tool_choice) if request.tools else None,
        response_format=output
        and {"type": "json_schema", "json_schema": {"name": output.name, "schema": output.schema}},
        temperature=request.temperature,
        top_p=request.top_p,
        top_k=request.top_k,
        seed=request.seed,
        stop=list(request.stop),
        reasoning_effort="none" if request.reasoning == "off" else request.reasoning,
        **{dialect.max_tokens_field: request.max_tokens},
    )
    return HttpRequest("/chat/completions", body)


def _tool_choice(choice: str | None) -> Any:
    return (
        choice
        if choice in (None, "auto", "none", "required")
        else {"type": "function", "function": {"name": choice}}
    )


def _messages(message: Message, dialect: Dialect) -> list[dict[str, Any]]:
    if message.role == "assistant":
        return [_assistant(message, dialect)]
    if message.role == "user":
        return [_user(message.content)]
    results = message.tool_results
    answers: list[dict[str, Any]] = [
        {"role": "tool", "tool_call_id": r.call_id, "content": r.content} for r in results
    ]
    # A tool message holds only text.
    attachments = tuple(part for result in results for part in result.attachments)
    return [*answers, _user(attachments)] if attachments else answers


def _user(parts: tuple[Part, ...]) -> dict[str, Any]:
    if len(parts) == 1 and isinstance(parts[0], Text):
        return {"role": "user", "content": parts[0].text}
    return {
        "role": "user",
        "content": [_block(part) for part in parts if isinstance(part, Text | Image | File)],
    }


def _block(part: Text | Image | File) -> dict[str, Any]:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": url_of(part)}}
    return {"type": "file", "file": {"filename": part.name or "file", "file_data": url_of(part)}}


def _assistant(message: Message, dialect: Dialect) -> dict[str, Any]:
    turn = present(
        role="assistant", content=message.text or None, tool_calls=list(map(_call, message.tool_calls))
    )
    details = [
        p.data for p in message.content if isinstance(p, ProviderPart) and p.kind == "reasoning_details"
    ]
    if details:
        turn |= details[0]
    elif dialect.reasoning_field and message.reasoning:
        turn[dialect.reasoning_field] = message.reasoning
    return turn


def _call(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": call.arguments_text}
    return {"id": call.id, "type": "function", "function": function, **(call.provider_data or {})}
