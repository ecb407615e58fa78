"""Writes a request to Ollama's /api/chat."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from rxllm.protocol.messages import Message
from rxllm.protocol.parts import File, Image, Part, Text, ToolCall, ToolResult
from rxllm.wires.encoded_once import encoded_once
from rxllm.wires.fallbacks import chosen_tools, file_as_text, function_tool
from rxllm.wires.history import opening_alone, sendable
from rxllm.wires.media import base64_of
from rxllm.wires.request import HttpRequest, Request, logprob_fields, present
from rxllm.wires.system_prompt import system_text


class Dialect(Struct, frozen=True, forbid_unknown_fields=True):
    """How a model departs from the others on Ollama."""

    think_levels: bool = False  # gpt-oss takes a level, and other models only on or off


def encode(request: Request) -> HttpRequest:
    """The request as Ollama takes it."""
    system = system_text(request)
    messages: list[dict[str, Any]] = [{"role": "system", "content": system}] if system else []
    history = sendable(request, "ollama") or opening_alone(request)
    earlier, latest = encoded_once(request, "ollama", history, _history)
    messages += [*earlier, *_history(latest)]
    body = present(
        model=request.model,
        messages=messages,
        stream=True,
        # Otherwise Ollama silently drops the start of a conversation that outgrows its window.
        truncate=False,
        shift=False,
        # There is no tool_choice: a call can be ruled out, but not forced.
        tools=list(map(function_tool, chosen_tools(request))) if request.tool_choice != "none" else None,
        format=request.output and request.output.schema,
        think=_think(request, request.flags(Dialect)),
        **logprob_fields(request),
        options=present(
            num_ctx=request.context_window,
            num_predict=request.max_tokens,
            temperature=request.temperature,
            top_p=request.top_p,
            top_k=request.top_k,
            seed=request.seed,
            stop=list(request.stop),
        ),
    )
    return HttpRequest("/api/chat", body)


def _think(request: Request, dialect: Dialect) -> bool | str | None:
    if request.reasoning == "off":
        return False
    return request.reasoning if dialect.think_levels or request.reasoning is None else True


def _history(turns: list[Message]) -> list[dict[str, Any]]:
    return [item for message in turns for item in _messages(message)]


def _messages(message: Message) -> list[dict[str, Any]]:
    if message.role == "tool":
        return list(map(_result, message.tool_results))
    if message.role == "user":
        return [{"role": "user", **_content(message.content)}]
    calls = list(map(_call, message.tool_calls))
    turn = present(content=message.text, thinking=message.reasoning or None, tool_calls=calls)
    return [{"role": "assistant", **turn}] if message.text or calls else []


def _content(parts: Sequence[Part]) -> dict[str, Any]:
    texts = [p.text if isinstance(p, Text) else file_as_text(p) for p in parts if isinstance(p, Text | File)]
    images = [base64_of(part) for part in parts if isinstance(part, Image)]
    return present(content="\n\n".join(texts), images=images)


def _call(call: ToolCall) -> dict[str, Any]:
    return {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}


def _result(result: ToolResult) -> dict[str, Any]:
    content = _content([Text(result.content), *result.attachments])
    return {"role": "tool", "tool_name": result.name, "tool_call_id": result.call_id, **content}
