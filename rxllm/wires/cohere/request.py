"""Writes a request to Cohere's chat API."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from rxllm.protocol.messages import Message
from rxllm.protocol.parts import File, Image, Part, ProviderPart, Text
from rxllm.wires.encoded_once import encoded_once
from rxllm.wires.fallbacks import chosen_tools, file_as_text, function_call, function_tool
from rxllm.wires.history import opening_alone, sendable
from rxllm.wires.media import NO_OUTPUT, url_of
from rxllm.wires.request import HttpRequest, Request, present
from rxllm.wires.system_prompt import system_text


class Dialect(Struct, frozen=True, forbid_unknown_fields=True):
    """Settings of Cohere's chat API."""

    strict_tools: bool | None = None  # it holds for every tool, so by default it is on if all are `strict`


def encode(request: Request) -> HttpRequest:
    """The request as Cohere's chat API takes it."""
    strict = request.flags(Dialect).strict_tools
    if strict is None and all(tool.strict for tool in request.tools):
        strict = True
    system = system_text(request)
    messages: list[dict[str, Any]] = [{"role": "system", "content": system}] if system else []
    history = sendable(request, "cohere", system_role=True) or opening_alone(request)
    earlier, latest = encoded_once(request, "cohere", history, _history)
    messages += [*earlier, *_history(latest)]
    body = present(
        model=request.model,
        messages=messages,
        stream=True,
        tools=list(map(function_tool, chosen_tools(request))),
        tool_choice=_tool_choice(request.tool_choice) if request.tools else None,
        strict_tools=strict if request.tools else None,
        response_format=request.output and {"type": "json_object", "json_schema": request.output.schema},
        thinking=_thinking(request),
        max_tokens=request.max_tokens,
        temperature=request.temperature,
        p=None if request.top_p is None else min(max(request.top_p, 0.01), 0.99),  # all that Cohere takes
        k=request.top_k,
        seed=request.seed,
        logprobs=None if request.logprobs is None else True,
        stop_sequences=list(request.stop),
    )
    return HttpRequest("/chat", body)


def _tool_choice(choice: str | None) -> str | None:
    return {None: None, "auto": None, "none": "NONE"}.get(choice, "REQUIRED")


def _thinking(request: Request) -> dict[str, Any] | None:
    if request.reasoning == "off":
        return {"type": "disabled"}
    return request.reasoning and present(type="enabled", token_budget=request.reasoning_budget)


def _history(turns: list[Message]) -> list[dict[str, Any]]:
    return [item for message in turns for item in _messages(message)]


def _messages(message: Message) -> list[dict[str, Any]]:
    if message.role == "assistant":
        return _assistant(message)
    if message.role == "system":
        return [{"role": "system", "content": message.text}]
    if message.role == "user":
        return [_user(message.content)]
    results = message.tool_results
    answers = [
        {"role": "tool", "tool_call_id": r.call_id, "content": r.content or NO_OUTPUT} for r in results
    ]
    attachments = [part for result in results for part in result.attachments]
    return [*answers, _user(attachments)] if attachments else answers


def _user(parts: Sequence[Part]) -> dict[str, Any]:
    return {"role": "user", "content": [_block(p) for p in parts if isinstance(p, Text | Image | File)]}


def _block(part: Text | Image | File) -> dict[str, Any]:
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": url_of(part)}}
    return {"type": "text", "text": part.text if isinstance(part, Text) else file_as_text(part)}


def _assistant(message: Message) -> list[dict[str, Any]]:
    """Cohere refuses text beside calls, so a turn with both becomes two."""
    thinking = [{"type": "thinking", "thinking": message.reasoning}] if message.reasoning else []
    text = [{"type": "text", "text": message.text}] if message.text else []
    if not message.tool_calls:
        return [{"role": "assistant", "content": [*thinking, *text]}] if text else []
    plan = "".join(p.data.get("tool_plan", "") for p in message.content if isinstance(p, ProviderPart))
    calls = list(map(function_call, message.tool_calls))
    calling = present(role="assistant", content=thinking, tool_plan=plan or None, tool_calls=calls)
    return [{"role": "assistant", "content": text}, calling] if text else [calling]
