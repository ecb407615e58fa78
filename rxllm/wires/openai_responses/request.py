"""Writes a Responses API request. The server stores nothing, so each request carries the whole history."""

import re
from typing import Any, Literal

from msgspec import Struct

from rxllm.wires.closed_schema import closed_schema
from rxllm.wires.history import sendable
from rxllm.wires.openai_responses.input import input_items
from rxllm.wires.request import HttpRequest, OutputSchema, Request, present

_CALL_IDS = r"[a-zA-Z0-9_-]{1,64}"
_FEWEST_OUTPUT_TOKENS = 16  # OpenAI refuses less
_WITHOUT_REASONING = re.compile(r"gpt-[34]|chatgpt|-chat\b|non-reasoning")


class Dialect(Struct, frozen=True, forbid_unknown_fields=True):
    # Whether to ask for it. A model that does not reason may refuse, so by default its name decides.
    encrypted_reasoning: bool | None = None
    reasoning_summary: Literal["auto", "concise", "detailed"] | None = "auto"
    store: bool | None = False
    long_cache: str | None = None  # the `prompt_cache_retention` for prompt_cache="long"
    extra_sampling: bool = False  # `top_k`, `seed` and `stop`, which only local servers take


def encode(request: Request) -> HttpRequest:
    dialect = request.flags(Dialect)
    encrypted = dialect.encrypted_reasoning
    if encrypted is None:
        encrypted = not _WITHOUT_REASONING.search(request.model)
    body = present(
        model=request.model,
        instructions=request.transcript.system or None,
        input=input_items(sendable(request, "openai-responses", _CALL_IDS)),
        stream=True,
        store=dialect.store,
        include=["reasoning.encrypted_content"] if encrypted else None,
        tools=[
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
                "strict": False,  # left out, OpenAI makes every optional argument required
            }
            for tool in request.tools
        ],
        tool_choice=_tool_choice(request) if request.tools else None,
        text=request.output and {"format": _format(request.output)},
        reasoning=_reasoning(request, dialect),
        max_output_tokens=request.max_tokens and max(request.max_tokens, _FEWEST_OUTPUT_TOKENS),
        temperature=request.temperature,
        top_p=request.top_p,
        prompt_cache_retention=dialect.long_cache if request.prompt_cache == "long" else None,
    )
    if dialect.extra_sampling:
        body |= present(top_k=request.top_k, seed=request.seed, stop=list(request.stop))
    return HttpRequest("/responses", body)


def _tool_choice(request: Request) -> Any:
    return {"type": "function", "name": request.named_tool} if request.named_tool else request.tool_choice


def _format(output: OutputSchema) -> dict[str, Any]:
    """OpenAI enforces a schema only if it is strict, and refuses a strict one outside its subset."""
    is_object = output.schema.get("type") == "object"
    closed = closed_schema(output.schema, optional_fields=False) if is_object else None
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
