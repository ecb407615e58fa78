"""Writes a Messages API request."""

from typing import Any

from rxllm.protocol.parts import File, Image, Part, ProviderPart, Reasoning, Text, ToolCall, ToolResult
from rxllm.wires.history import base64_of, media_type_of, sendable
from rxllm.wires.request import HttpRequest, Request, present


def encode(request: Request) -> HttpRequest:
    messages: list[dict[str, Any]] = []
    for message in sendable(request, "anthropic"):
        role = "assistant" if message.role == "assistant" else "user"
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": []})
        messages[-1]["content"] += filter(None, map(_block, message.content))
    budget = request.reasoning_budget
    body = present(
        model=request.model,
        max_tokens=request.max_tokens or 4096,
        system=request.transcript.system or None,
        messages=messages,
        stream=True,
        tools=[
            {"name": t.name, "description": t.description, "input_schema": t.parameters}
            for t in request.tools
        ],
        thinking={"type": "enabled", "budget_tokens": budget} if budget else None,
        temperature=request.temperature,
        stop_sequences=list(request.stop),
    )
    return HttpRequest("/messages", body, {"anthropic-version": "2023-06-01"})


def _block(part: Part) -> dict[str, Any] | None:
    match part:
        case Text():
            return {"type": "text", "text": part.text}
        case Reasoning(encrypted_content=str(data)):
            return {"type": "redacted_thinking", "data": data}
        case Reasoning(signature=str(signature)):
            return {"type": "thinking", "thinking": part.text, "signature": signature}
        case ToolCall():
            return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}
        case ToolResult():
            return {
                "type": "tool_result",
                "tool_use_id": part.call_id,
                "content": part.content,
                "is_error": part.is_error,
            }
        case Image() | File():
            source = {"type": "base64", "media_type": media_type_of(part), "data": base64_of(part)}
            return {"type": "image" if isinstance(part, Image) else "document", "source": source}
        case ProviderPart() if part.kind != "container":
            return part.data
    return None
