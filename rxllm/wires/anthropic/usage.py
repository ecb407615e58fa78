"""Reads the `usage` of the Messages API."""

from typing import Any

from msgspec.structs import replace

from rxllm.protocol.usage import Usage
from rxllm.wires.billing import count_at, service_tier
from rxllm.wires.openai_chat.usage import reported_cost

_INPUTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def read_usage(usage: dict[str, Any], ran_code: bool) -> Usage:
    """Compactions and advisors are billed, but the top-level counts leave them out, so they are added."""
    iterations = usage.get("iterations") or ()
    beside = [each for each in iterations if each.get("type") in ("compaction", "advisor_message")]
    uncounted = ["code_execution"] if ran_code else []  # billed by the hour
    if usage.get("inference_geo") not in (None, "", "global", "not_available"):
        uncounted.append("regional_inference")
    if any(each.get("type") == "fallback_message" for each in iterations):
        uncounted.append("declined_attempt")  # another model began the answer
    return replace(
        _tokens([usage, *beside]),
        reasoning_tokens=(usage.get("output_tokens_details") or {}).get("thinking_tokens"),
        reported_cost=reported_cost(usage),
        context_tokens=_total([usage], *_INPUTS, "output_tokens") if beside else None,
        web_searches=count_at(usage, "server_tool_use", "web_search_requests"),
        service_tier=service_tier(usage.get("speed"), usage.get("service_tier")),
        uncounted=tuple(uncounted),
        advisors=tuple(
            replace(_tokens([each]), model=str(each.get("model") or "unknown"))
            for each in beside
            if each["type"] == "advisor_message"
        ),
    )


def _tokens(rounds: list[dict[str, Any]]) -> Usage:
    return Usage(
        _total(rounds, *_INPUTS),
        _total(rounds, "output_tokens"),
        _total(rounds, "cache_read_input_tokens"),
        _total(rounds, "cache_creation_input_tokens"),
        _total([each.get("cache_creation") or {} for each in rounds], "ephemeral_1h_input_tokens"),
    )


def _total(rounds: list[dict[str, Any]], *names: str) -> int | None:
    total = None
    for each in rounds:
        for name in names:
            if (count := each.get(name)) is not None:
                total = (total or 0) + count
    return total
