"""From a caller's options to the HTTP request for one model.

One set of options must work on any model, so what a model would refuse is fitted to it or left out.
"""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal

from rxllm.catalog.model import Model
from rxllm.catalog.models import Endpoint, lower_case, merged
from rxllm.catalog.options import ChatOptions
from rxllm.catalog.pricing import context_window_of
from rxllm.catalog.urls import joined
from rxllm.protocol.errors import MisuseError, unknown_name
from rxllm.protocol.json import dumps
from rxllm.protocol.parts import ToolSpec
from rxllm.protocol.reasoning import BUDGETS, ReasoningLevel, nearest_level
from rxllm.protocol.tokens import estimate_tokens
from rxllm.protocol.transcript import Transcript
from rxllm.protocol.transport import Post
from rxllm.tools import output_schema, spec_of
from rxllm.wires import Request, get_wire
from rxllm.wires.request import DEFAULT_MAX_TOKENS, OutputSchema

WINDOW_MARGIN = 4096
ANSWER_TOKENS = 1024  # neither a reasoning budget nor an estimate leaves the answer less

_HEADERS = {"content-type": "application/json", "user-agent": "rxllm"}
_LINE_BREAK = re.compile(r"[\r\n\0]")
_SAMPLING = ("temperature", "top_p", "top_k")


async def prepare(
    endpoint: Endpoint,
    transcript: Transcript,
    options: ChatOptions,
    load_prices: Callable[[], Awaitable[None]] | None = None,
) -> Post:
    """`load_prices` is awaited before the price list is read, which otherwise loads on this thread."""
    model, output = endpoint.model, options.get("output")
    tools = transcript.tools(map(spec_of, options.get("tools") or ()))
    wanted = options.get("reasoning")
    level = nearest_level(wanted, model.reasoning_levels or ()) if wanted else None
    limit = _output_limit(endpoint, options.get("max_tokens"), level)
    if limit and limit > ANSWER_TOKENS:
        limit = await _within_window(limit, endpoint, transcript, tools, level, load_prices)
    level, budget = _within_limit(level, limit, endpoint)
    request = Request(
        model=model.id,
        provider=model.provider,
        transcript=transcript,
        tools=tools,
        tool_choice=_tool_choice(options.get("tool_choice"), tools),
        output=None if output is None else OutputSchema(*output_schema(output)),
        max_tokens=limit,
        reasoning=level,
        reasoning_budget=budget,
        prompt_cache=_prompt_cache(options.get("prompt_cache")),
        dialect=model.dialect,
        **_sampling(options, model, level),
    )
    encoded = get_wire(endpoint.wire).encode(request)
    headers = _headers(encoded.headers, lower_case(model.headers, options.get("headers") or {}))
    body = _patched(encoded.body, merged(model.provider_options, options.get("provider_options") or {}))
    try:
        return Post(joined(endpoint.base_url, encoded.path), headers, dumps(body), endpoint.wire)
    except TypeError as error:
        raise MisuseError(f"The request cannot be written as JSON: {error}") from None


def _output_limit(endpoint: Endpoint, asked: int | None, level: ReasoningLevel | None) -> int | None:
    """The limit to send, reasoning included. Unasked, there is one only where the API wants it."""
    ceiling = endpoint.model.max_output_tokens
    if asked is not None:
        if type(asked) is not int or asked < 1:
            raise MisuseError(f"max_tokens is a whole number above 0, not {asked!r}.")
        return min(asked, ceiling or asked)
    budget = _budget(endpoint.model, level)
    # Bedrock's own default may be below the budget, which it then refuses.
    if endpoint.wire == "anthropic" or (endpoint.wire == "bedrock" and budget and endpoint.rules.min_budget):
        return ceiling or DEFAULT_MAX_TOKENS + budget
    return None


async def _within_window(
    limit: int,
    endpoint: Endpoint,
    transcript: Transcript,
    tools: tuple[ToolSpec, ...],
    level: ReasoningLevel | None,
    load_prices: Callable[[], Awaitable[None]] | None,
) -> int:
    """The input is only estimated, so it is for the server to say that a request does not fit."""
    model, rules = endpoint.model, endpoint.rules
    taken = estimate_tokens(transcript, tools) + WINDOW_MARGIN
    window = model.context_window
    if window is None and taken + limit > (rules.min_window or 0) and endpoint.provider.price_id:
        if load_prices:
            await load_prices()
        window = context_window_of(endpoint.step_start())
    if window is None:
        return limit
    useful = ANSWER_TOKENS + (BUDGETS["minimal"] if _budget(model, level) else 0)
    return min(limit, max(window - taken, useful))


def _budget(model: Model, level: ReasoningLevel | None) -> int:
    return model.reasoning_budgets.get(level, BUDGETS.get(level, 0)) if level else 0


def _within_limit(
    level: ReasoningLevel | None, limit: int | None, endpoint: Endpoint
) -> tuple[ReasoningLevel | None, int | None]:
    """The level and its budget. Reasoning is off where the smallest budget would crowd out the answer."""
    model, least = endpoint.model, endpoint.rules.min_budget or 0
    budget = _budget(model, level)
    if not budget:
        return level, None
    room = budget + least if limit is None else max(limit - ANSWER_TOKENS, 0)
    if room < least and "off" in (model.reasoning_levels or ()):
        return "off", None
    return level, max(min(budget, room), least) or None


def _sampling(options: ChatOptions, model: Model, level: ReasoningLevel | None) -> dict[str, Any]:
    refused = set[str](model.refuses or ())
    if (
        model.sampling == "never"
        or (model.sampling == "unless-reasoning" and level not in (None, "off"))
        or (model.sampling == "if-reasoning-off" and level != "off")
    ):
        refused.update(_SAMPLING)
    if "top_p-with-temperature" in refused and options.get("temperature") is not None:
        refused.add("top_p")
    given: dict[str, Any] = {name: options.get(name) for name in (*_SAMPLING, "seed") if name not in refused}
    if (stop := options.get("stop")) and "stop" not in refused:
        given["stop"] = (stop,) if isinstance(stop, str) else tuple(stop)
    return given


def _tool_choice(choice: str | None, tools: tuple[ToolSpec, ...]) -> str | None:
    if choice in (None, "auto", "none"):
        return choice
    if not tools:
        raise MisuseError(f"tool_choice={choice!r} asks for a tool call, but no tools were given.")
    known = ["auto", "none", "required", *(tool.name for tool in tools)]
    if choice not in known:
        raise unknown_name("tool_choice", choice, known)
    return choice


def _prompt_cache(wanted: object) -> Literal["short", "long"] | None:
    if wanted not in (None, False, True, "short", "long"):
        raise MisuseError(f'prompt_cache is True, False, "short" or "long", not {wanted!r}.')
    return "long" if wanted == "long" else "short" if wanted else None


def _headers(from_wire: Mapping[str, str], given: dict[str, str]) -> dict[str, str]:
    for name, value in given.items():
        if not isinstance(value, str):
            raise MisuseError(f"The header {name!r} is a {type(value).__name__}, not a string.")
        if _LINE_BREAK.search(name + value):
            raise MisuseError(f"The header {name!r} holds a line break.")
    headers = lower_case(_HEADERS, from_wire, given)
    if "anthropic-beta" in from_wire and "anthropic-beta" in given:  # a list, and the body relies on ours
        headers["anthropic-beta"] += f",{from_wire['anthropic-beta']}"
    return headers


def _patched(body: Any, patch: Mapping[str, Any]) -> dict[str, Any]:
    """A JSON merge patch, in which None removes a field, except that a "tools" list is added to ours."""
    result = dict(body) if isinstance(body, dict) else {}
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        elif isinstance(value, Mapping):
            result[name] = _patched(result.get(name), value)
        elif name == "tools" and isinstance(value, list | tuple):
            result[name] = [*result.get(name, ()), *value]
        else:
            result[name] = value
    return result
