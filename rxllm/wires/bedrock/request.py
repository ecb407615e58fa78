"""Writes a ConverseStream request.

Converse has no field for reasoning or `top_k`: each family of models takes its own, in
`additionalModelRequestFields`. It has none for a seed either, and that is left out.
"""

from typing import Any, Literal
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from rxllm.protocol.json import dumps
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import ProviderPart, ToolCall, ToolSpec
from rxllm.wires.bedrock.content import ContentWriter
from rxllm.wires.closed_schema import closed_schema
from rxllm.wires.history import from_user_first, sendable
from rxllm.wires.request import HttpRequest, Request, present, system_asking_for_json

_CALL_IDS = r"[a-zA-Z0-9_-]{1,64}"
_NOT_ON_OFFER = "This tool is not available now. Do not call it."


class Dialect(Struct, frozen=True, forbid_unknown_fields=True):
    # Claude takes a `budget` or, from 4.6 on, is `adaptive`; Nova 2 has its own; gpt-oss takes an `effort`,
    # and other GPT models the same in an `object`.
    thinking: Literal["budget", "adaptive", "nova", "effort", "object"] = "budget"
    top_k_field: Literal["top_k", "inferenceConfig.topK"] = "top_k"  # the second is Nova's
    cache_points: bool = True  # a model without prompt caching refuses them
    long_cache: bool = True  # it can keep a prompt for an hour
    result_status: bool = True  # only Claude and Nova take the `status` of a tool result
    reasoning_back: bool = True  # DeepSeek-R1 and Nova 1 refuse their own reasoning
    json_schema: bool = True  # if not, the system prompt asks for the output schema
    call_ids: str = _CALL_IDS


def encode(request: Request) -> HttpRequest:
    dialect = request.flags(Dialect)
    if dialect.thinking == "nova" and request.reasoning == "high":
        request = _fitted_to_nova_at_high(request)
    history = from_user_first(sendable(request, "bedrock", dialect.call_ids))
    messages = ContentWriter(dialect.result_status, dialect.reasoning_back).messages(history)
    output = _output_config(request) if dialect.json_schema else None
    text = request.transcript.system if output else system_asking_for_json(request)
    system: list[dict[str, Any]] = [{"text": text}] if text.strip() else []
    if request.prompt_cache and dialect.cache_points:
        ttl = "1h" if request.prompt_cache == "long" and dialect.long_cache else None
        for blocks in filter(None, [system, *(message["content"] for message in messages[-1:])]):
            blocks.append({"cachePoint": present(type="default", ttl=ttl)})
    body = present(
        messages=messages,
        system=system,
        inferenceConfig=present(
            maxTokens=request.max_tokens,
            temperature=request.temperature,
            topP=request.top_p,
            stopSequences=list(request.stop),
        ),
        toolConfig=_tool_config(request, history),
        outputConfig=output,
        additionalModelRequestFields=_thinking(request, dialect) | _top_k(request.top_k, dialect),
    )
    # A colon is left as it is: HTTP clients undo its escape, which would break a SigV4 signature.
    return HttpRequest(f"/model/{quote(request.model, safe=':')}/converse-stream", body)


def _fitted_to_nova_at_high(request: Request) -> Request:
    """At this effort Nova refuses sampling and an output limit. A limit caps the cost, so it wins."""
    if request.max_tokens:
        return replace(request, reasoning="medium")
    return replace(request, temperature=None, top_p=None, top_k=None)


def _tool_config(request: Request, history: list[Message]) -> dict[str, Any]:
    choice = request.tool_choice
    if request.tools and choice != "none":
        return present(tools=list(map(_tool, request.tools)), toolChoice=_tool_choice(choice))
    # Converse has no choice of "none", and refuses tool blocks in a request that declares no tools.
    used: dict[str, dict[str, Any]] = {}
    for part in (part for message in history for part in message.content):
        if isinstance(part, ToolCall):
            used[part.name] = _tool(ToolSpec(part.name, _NOT_ON_OFFER, {"type": "object", "properties": {}}))
        elif isinstance(part, ProviderPart) and part.tool_name:
            used[part.tool_name] = {"systemTool": {"name": part.tool_name}}
    return present(tools=list(used.values()))


def _tool(tool: ToolSpec) -> dict[str, Any]:
    schema = {"json": tool.parameters}
    return {"toolSpec": present(name=tool.name, description=tool.description or None, inputSchema=schema)}


def _tool_choice(choice: str | None) -> dict[str, Any] | None:
    if choice in (None, "auto"):  # the default, and some models refuse the field
        return None
    return {"any": {}} if choice == "required" else {"tool": {"name": choice}}


def _output_config(request: Request) -> dict[str, Any] | None:
    if not request.output or not (closed := closed_schema(request.output.schema, optional_fields=True)):
        return None
    schema = {"name": request.output.name, "schema": dumps(closed).decode()}
    return {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": schema}}}


def _thinking(request: Request, dialect: Dialect) -> dict[str, Any]:
    level = request.reasoning
    match dialect.thinking:
        case _ if level is None:
            return {}
        case "effort":
            return {"reasoning_effort": "none" if level == "off" else level}
        case "object":
            return {"reasoning": {"effort": "none" if level == "off" else level}}
        case "nova" if level == "off":
            return {"reasoningConfig": {"type": "disabled"}}
        case "nova":
            return {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": level}}
        case _ if level == "off":
            return {"thinking": {"type": "disabled"}}
        case "adaptive":
            return {
                "thinking": {"type": "adaptive", "display": "summarized"},
                "output_config": {"effort": level},
            }
    if not request.reasoning_budget or request.forces_a_call:  # Claude refuses the two together
        return {}
    return {"thinking": {"type": "enabled", "budget_tokens": request.reasoning_budget}}


def _top_k(top_k: int | None, dialect: Dialect) -> dict[str, Any]:
    if top_k is None:
        return {}
    return {"top_k": top_k} if dialect.top_k_field == "top_k" else {"inferenceConfig": {"topK": top_k}}
