"""Adds media, searches and the service tier to Gemini's token counts."""

import re
from typing import Any

from msgspec.structs import replace

from rxllm.protocol.usage import Usage
from rxllm.wires.billing import count_at, service_tier

# These models pay once for a grounded prompt. Later ones pay for each distinct query.
_BILLED_BY_PROMPT = re.compile(r"gemini-(live-)?[12]\.")
_DETAILS = re.compile(
    r'"(?:AUDIO|IMAGE|VIDEO|(?:serviceTier|trafficType)"\s*+:\s*+"(?!standard"|ON_DEMAND"))'
)


class Searches:
    """The searches of one response, which its grounding metadata and its tool calls may both name."""

    def __init__(self) -> None:
        self.queries: set[str] = set()
        self.source_kinds: set[str] = set()  # such as "web" and "maps"

    def __bool__(self) -> bool:
        return bool(self.queries or self.source_kinds)

    def add(self, queries: Any) -> None:
        if isinstance(queries, list):
            self.queries.update(query for query in queries if isinstance(query, str) and query.strip())

    def billed(self, model: str | None) -> int | None:
        if self.queries and _BILLED_BY_PROMPT.search(model or ""):
            return 1 if "web" in self.source_kinds else None
        return len(self.queries) or None


def may_have_details(chunk: str) -> bool:
    """A quick test of a chunk's JSON, which spares a plain answer a second parse."""
    return _DETAILS.search(chunk, max(chunk.find('"usageMetadata"'), 0)) is not None


def with_details(usage: Usage, metadata: dict[str, Any], searches: Searches, model: str | None) -> Usage:
    """`metadata` is the `usageMetadata` that `usage` was read from."""
    output = _by_modality(metadata.get("candidatesTokensDetails"))
    uncounted = ["maps_grounding"] if "maps" in searches.source_kinds else []
    if output.get("VIDEO"):
        uncounted.append("video_output")
    return replace(
        usage,
        input_audio_tokens=_by_modality(metadata.get("promptTokensDetails")).get("AUDIO"),
        cache_read_audio_tokens=_by_modality(metadata.get("cacheTokensDetails")).get("AUDIO"),
        output_audio_tokens=output.get("AUDIO"),
        output_image_tokens=output.get("IMAGE"),
        web_searches=searches.billed(model),
        service_tier=service_tier(metadata.get("serviceTier"), metadata.get("trafficType")),
        uncounted=tuple(uncounted),
    )


def _by_modality(details: Any) -> dict[str, int]:
    counts = {}
    for each in details if isinstance(details, list) else ():
        if count := count_at(each, "tokenCount"):
            counts[str(each.get("modality"))] = count
    return counts
