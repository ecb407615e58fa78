"""Writes a Responses API request. It carries the whole history, and never refers to a stored response."""

import re
from functools import partial
from typing import Any, Literal

from msgspec import Struct

from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Part, ProviderPart, ToolSpec
from rxllm.wires.closed_schema import strict_for_openai
from rxllm.wires.encoded_once import encoded_once
from rxllm.wires.history import opening_alone, sendable
from rxllm.wires.openai_responses.input import Breakpoints, input_items
from rxllm.wires.openai_responses.tools import needs_answer
from rxllm.wires.request import HttpRequest, OutputSchema, Request, present
from rxllm.wires.system_prompt import joined, system_parts

_CALL_IDS = r"[a-zA-Z0-9_-]{1,64}"
_FEWEST_OUTPUT_TOKENS = 16  # OpenAI refuses less
_WITHOUT_REASONING = re.compile(r"gpt-[34]|chatgpt|-chat\b|non-reasoning")


class Dialect(Struct, frozen=True, forbid_unknown_fields=True):
    """How a server or model departs from the Responses API."""

    # Whether to ask for it. A model that does not reason may refuse, so by default its name decides.
    encrypted_reasoning: bool | None = None
    reasoning_summary: Literal["auto", "concise", "detailed"] | None = "auto"
    store: bool | None = False
    long_cache: str | None = None  # the `prompt_cache_retention` for prompt_cache="long"
    # From GPT-5.6 on, a part can end a cached prefix. This is the lifetime of one that is "long".
    cache_breakpoints: Literal["30m", "12h"] | None = None
    instructions: bool = True  # GPT-6.2 and later never cache that field, so the prompt leads the input
    system_role: bool = False  # the model follows a system message among the others
    extra_sampling: bool = False  # `top_k`, `seed` and `stop`, which only local servers take


def encode(request: Request) -> HttpRequest:
    """The request as the Responses API takes it."""
    dialect = request.flags(Dialect)
    encrypted = dialect.encrypted_reasoning
    if encrypted is None:
        encrypted = not _WITHOUT_REASONING.search(request.model)
    history = sendable(request, "openai-responses", _CALL_IDS, system_role=dialect.system_role)
    history = history or opening_alone(request)
    system = system_parts(request)
    has_breakpoint = dialect.cache_breakpoints and any(part.cache for part in system)
    if system and (has_breakpoint or not dialect.instructions):
        history, system = [Message("system", tuple(system)), *history], []
    include = ["reasoning.encrypted_content"] if encrypted else []
    if request.logprobs is not None:
        include.append("message.output_text.logprobs")
    write = partial(input_items, breakpoints=_breakpoints(dialect))
    earlier, latest = encoded_once(request, "openai-responses", history, write, _awaits_answer)
    body = present(
        model=request.model,
        instructions=joined(system) or None,
        input=[*earlier, *write(latest)],
        stream=True,
        background=request.background or None,
        store=request.background or dialect.store,  # OpenAI refuses a background response that is not stored
        include=include,
        top_logprobs=request.logprobs or None,
        tools=list(map(_tool, request.tools)),
        tool_choice=_tool_choice(request) if request.tools else None,
        text=request.output and {"format": _format(request.output)},
        reasoning=_reasoning(request, dialect),
        max_output_tokens=request.max_tokens and max(request.max_tokens, _FEWEST_OUTPUT_TOKENS),
        temperature=request.temperature,
        top_p=request.top_p,
    )
    if request.prompt_cache == "long" and dialect.cache_breakpoints:
        body["prompt_cache_options"] = {"ttl": dialect.cache_breakpoints}
    elif request.prompt_cache == "long" and dialect.long_cache:
        body["prompt_cache_retention"] = dialect.long_cache
    if dialect.extra_sampling:
        body |= present(top_k=request.top_k, seed=request.seed, stop=list(request.stop))
    return HttpRequest("/responses", body)


def _awaits_answer(part: Part) -> bool:
    """Such an item is sent only if a later one answers it."""
    return isinstance(part, ProviderPart) and needs_answer(part.data)


def _breakpoints(dialect: Dialect) -> Breakpoints:
    if not dialect.cache_breakpoints:
        return {}
    return {"short": {"mode": "explicit"}, "long": {"mode": "explicit", "ttl": dialect.cache_breakpoints}}


def _tool(tool: ToolSpec) -> dict[str, Any]:
    closed = strict_for_openai(tool.parameters) if tool.strict else None
    return {
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": closed or tool.parameters,
        "strict": bool(closed),  # left out, OpenAI makes every optional argument required
    }


def _tool_choice(request: Request) -> Any:
    return {"type": "function", "name": request.named_tool} if request.named_tool else request.tool_choice


def _format(output: OutputSchema) -> dict[str, Any]:
    """OpenAI enforces a schema only if it is strict, and refuses a strict one outside its subset."""
    closed = strict_for_openai(output.schema)
    return {
        "type": "json_schema",
        "name": output.name,
        "schema": closed or output.schema,
        "strict": bool(closed),
    }


def _reasoning(request: Request, dialect: Dialect) -> dict[str, Any] | None:
    if request.reasoning == "off":
        return {"effort": "none"}
    return request.reasoning and present(effort=request.reasoning, summary=dialect.reasoning_summary)
