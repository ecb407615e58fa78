"""Token counts and cost, wherever a Chat Completions server puts them."""

from decimal import Decimal
from typing import Any

from rxllm.protocol.usage import Usage, dollars
from rxllm.wires.billing import count_at

# The fields of `usage` that may count web searches, with the path to the count inside each.
_SEARCH_COUNTS = {
    "server_tool_use": ("web_search_requests",),  # gateways in front of Claude
    "server_tool_use_details": ("web_search_requests",),  # OpenRouter
    "server_side_tool_usage_details": ("web_search_calls",),  # xAI
    "num_search_queries": (),  # Perplexity
}


def read_usage(usage: dict[str, Any], cost: Any = None, tier: str | None = None) -> Usage:
    """The Responses API has the same fields as `input_` and `output_`, and some chat servers follow it."""
    prompt = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    completion = usage.get("completion_tokens_details") or usage.get("output_tokens_details") or {}
    input = _first(usage.get("prompt_tokens"), usage.get("input_tokens"))
    output = _first(usage.get("completion_tokens"), usage.get("output_tokens"))
    reasoning = _first(completion.get("reasoning_tokens"), usage.get("reasoning_tokens"))
    read = _first(
        prompt.get("cached_tokens"),
        usage.get("prompt_cache_hit_tokens"),  # DeepSeek
        usage.get("cache_read_input_tokens"),  # gateways in front of Claude
        usage.get("cached_tokens"),  # Together, Moonshot
    )
    written = _first(
        prompt.get("cache_write_tokens"),
        prompt.get("cache_creation_input_tokens"),  # Alibaba
        usage.get("cache_creation_input_tokens"),
    )
    if input is not None and output is not None:
        total, cached = _first(usage.get("total_tokens")) or 0, (read or 0) + (written or 0)
        if max(read or 0, written or 0) > input:  # a gateway that counts the cache apart, as Claude does
            input += cached
        # xAI and Google leave reasoning out of the output, which shows in the total.
        uncounted = total - input - output
        if uncounted > 0 and (not reasoning or uncounted >= reasoning):
            output += reasoning or uncounted
        elif reasoning and reasoning > output:
            output += reasoning
    for_an_hour = _first((usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"))
    return Usage(
        input,
        output,
        read,
        written,
        for_an_hour,
        reasoning,
        reported_cost(usage, cost),
        input_audio_tokens=count_at(prompt, "audio_tokens") if prompt.get("audio_tokens") else None,
        output_audio_tokens=count_at(completion, "audio_tokens") if completion.get("audio_tokens") else None,
        output_image_tokens=count_at(completion, "image_tokens") if completion.get("image_tokens") else None,
        web_searches=None if usage.keys().isdisjoint(_SEARCH_COUNTS) else _web_searches(usage),
        service_tier=tier,
        uncounted=("citation_tokens",) if usage.get("citation_tokens") else (),  # Perplexity
    )


def _web_searches(usage: dict[str, Any]) -> int | None:
    return _first(*(count_at(usage, field, *path) for field, path in _SEARCH_COUNTS.items()))


def reported_cost(usage: dict[str, Any], beside_usage: Any = None) -> Decimal | None:
    if (ticks := usage.get("cost_in_usd_ticks")) is not None:  # xAI
        return dollars(ticks) / 10**10
    cost = usage.get("cost", beside_usage)
    if isinstance(cost, dict):  # Perplexity, Venice
        cost = cost.get("total_cost", cost.get("usd"))
    if not isinstance(cost, int | float):
        return None
    # With the user's own upstream key, OpenRouter's `cost` is only its fee.
    upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost") if usage.get("is_byok") else 0
    return dollars(cost) + dollars(upstream or 0)


def _first(*counts: Any) -> int | None:
    """The first that is above zero: a gateway fills the field that it does not use with 0."""
    found = None
    for count in counts:
        if count is not None and not found:
            found = int(count)
    return found
