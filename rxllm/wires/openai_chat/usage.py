"""Token counts and cost, wherever a Chat Completions server puts them."""

from decimal import Decimal
from typing import Any

from rxllm.protocol.usage import Usage, dollars


def read_usage(usage: dict[str, Any], cost: Any = None) -> Usage:
    prompt, completion = (
        usage.get("prompt_tokens_details") or {},
        usage.get("completion_tokens_details") or {},
    )
    input, output = usage.get("prompt_tokens"), usage.get("completion_tokens")
    reasoning = _first(completion.get("reasoning_tokens"), usage.get("reasoning_tokens"))
    # xAI and Google leave reasoning out of completion_tokens, which shows in the total.
    if input is not None and output is not None:
        uncounted = (usage.get("total_tokens") or 0) - input - output
        if uncounted > 0 and (not reasoning or uncounted >= reasoning):
            output += reasoning or uncounted
        elif reasoning and reasoning > output:
            output += reasoning
    return Usage(
        input,
        output,
        cache_read_tokens=_first(
            prompt.get("cached_tokens"),
            usage.get("prompt_cache_hit_tokens"),  # DeepSeek
            usage.get("cache_read_input_tokens"),  # gateways in front of Claude
            usage.get("cached_tokens"),  # Together, Moonshot
        ),
        cache_write_tokens=_first(prompt.get("cache_write_tokens"), usage.get("cache_creation_input_tokens")),
        cache_write_1h_tokens=(usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"),
        reasoning_tokens=reasoning,
        reported_cost=reported_cost(usage, cost),
    )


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


def _first(*counts: int | None) -> int | None:
    """The first that is above zero: a gateway fills the field that it does not use with 0."""
    known = [count for count in counts if count is not None]
    return next(filter(None, known), 0) if known else None
