"""Writes a Chat Completions request."""

from functools import partial
from typing import Any

from rxllm.protocol.parts import ToolSpec
from rxllm.wires.cache_markers import fit_markers, has_marker, marked
from rxllm.wires.closed_schema import strict_for_openai
from rxllm.wires.encoded_once import encoded_once
from rxllm.wires.fallbacks import chosen_tools, function_tool
from rxllm.wires.history import from_user_first, opening_alone, sendable
from rxllm.wires.openai_chat.dialect import Dialect, ReasoningControl
from rxllm.wires.openai_chat.request_messages import Json, as_blocks, chat_messages
from rxllm.wires.request import HttpRequest, Request, logprob_fields, present
from rxllm.wires.system_prompt import system_parts
from rxllm.wires.tool_names import PLAIN_NAMES


def encode(request: Request) -> HttpRequest:
    """The request as Chat Completions takes it."""
    dialect = request.flags(Dialect)
    system = system_parts(
        request, request.output if dialect.json_schema in ("json-object", "prompt") else None
    )
    names = PLAIN_NAMES if dialect.speaker_names else None
    history = sendable(
        request, "openai-chat", dialect.call_ids, system_role=dialect.system_role, speaker_names=names
    )
    if dialect.user_first:
        history = from_user_first(history) or opening_alone(request)
    write = partial(chat_messages, [], dialect=dialect)
    earlier, history = encoded_once(request, "openai-chat", history, write, has_marker)
    messages = chat_messages(system, history, dialect)
    tools = _tools(request, dialect)
    if dialect.cache == "cache_control":
        _fit_cache_markers(tools.get("tools", []), messages, request)
    after_system = 1 if system else 0
    messages[after_system:after_system] = earlier
    keeps_cache_long = request.prompt_cache == "long" and dialect.cache == "retention"
    body = present(
        model=request.model,
        messages=messages,
        stream=True,
        stream_options={"include_usage": True} if dialect.stream_usage else None,
        **tools,
        response_format=_response_format(request, dialect),
        temperature=request.temperature,
        top_p=request.top_p,
        top_k=request.top_k,
        stop=list(request.stop),
        **logprob_fields(request),
        prompt_cache_retention="24h" if keeps_cache_long else None,
        **{dialect.max_tokens_field: request.max_tokens, dialect.seed_field: request.seed},
        **_reasoning(request, dialect.reasoning_control),
    )
    return HttpRequest("/chat/completions", body)


def _tools(request: Request, dialect: Dialect) -> Json:
    if not request.tools:
        return {}
    choice: Any = request.tool_choice
    if name := request.named_tool:
        choice = {"type": "function", "function": {"name": name}} if dialect.named_tool_choice else "required"
    offered = request.tools if dialect.named_tool_choice else chosen_tools(request)
    tools = [_tool(tool, dialect) for tool in offered]
    return {"tools": tools, "tool_choice": choice, "tool_stream": dialect.tool_stream or None}


def _tool(tool: ToolSpec, dialect: Dialect) -> Json:
    sent = function_tool(tool)
    if tool.strict and (closed := strict_for_openai(tool.parameters)):
        sent["function"] |= {"parameters": closed, "strict": True}
    return marked(sent, tool.cache) if dialect.cache == "cache_control" else sent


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
    if dialect.json_schema == "strict" and (closed := strict_for_openai(output.schema)):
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


def _fit_cache_markers(tools: list[Json], messages: list[Json], request: Request) -> None:
    """`prompt_cache` marks this conversation so far, and what all conversations share."""
    system = [message for message in messages[:1] if message["role"] == "system"]
    ends = [
        message for message in (*messages[-1:], *system) if request.prompt_cache and message.get("content")
    ]
    for message in ends:
        message["content"] = as_blocks(message["content"])
    blocks = [
        block for message in messages if type(message.get("content")) is list for block in message["content"]
    ]
    fit_markers([*tools, *blocks], [message["content"][-1] for message in ends], request.prompt_cache)
