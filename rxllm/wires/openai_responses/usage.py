"""Reads what a final response is billed for. Its `usage` leaves out the tools that the provider ran."""

from collections import Counter
from typing import Any

from msgspec.structs import replace

from rxllm.protocol.usage import Usage
from rxllm.wires.billing import count_at, service_tier
from rxllm.wires.openai_chat.usage import read_usage
from rxllm.wires.openai_responses.tools import server_tool_name

_COUNTED_OR_FREE = ("web_search_call", "file_search_call", "mcp_call", "tool_search_call")
_FREE_WEB_ACTIONS = ("open_page", "find_in_page", "find")


def read_billing(response: dict[str, Any], items: list[dict[str, Any]]) -> Usage:
    """`items` are the output items that are neither text nor function calls."""
    usage = read_usage(response["usage"], tier=service_tier(response.get("service_tier")))
    if not items and "tool_usage" not in response:
        return usage
    calls = Counter(item["type"] for item in items if server_tool_name(item) and not _only_reads_a_page(item))
    reported = count_at(response, "tool_usage", "web_search", "num_requests") or usage.web_searches
    return replace(
        usage,
        web_searches=reported or calls["web_search_call"] or None,
        file_searches=calls["file_search_call"] or None,
        uncounted=tuple(type.removesuffix("_call") for type in calls if type not in _COUNTED_OR_FREE),
    )


def _only_reads_a_page(item: dict[str, Any]) -> bool:
    action = item.get("action")
    return isinstance(action, dict) and action.get("type") in _FREE_WEB_ACTIONS
