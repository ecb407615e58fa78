"""Anthropic's markers for the end of a prefix to cache, which Bedrock and gateways pass on."""

from collections.abc import Iterable
from typing import Any

from rxllm.protocol.parts import CacheMarker, Part, ProviderPart

Block = dict[str, Any]

MARKER = "cache_control"
_MOST_MARKERS = 4


def marked(block: Block, cache: CacheMarker | None) -> Block:
    """The block, with a marker if `cache` asks for one."""
    if cache:
        block[MARKER] = {"type": "ephemeral", "ttl": "1h"} if cache == "long" else {"type": "ephemeral"}
    return block


def has_marker(part: Part) -> bool:
    """Whether it has a marker. Its JSON then cannot be reused, since a later marker may displace this one."""
    data = part.data if isinstance(part, ProviderPart) else getattr(part, "provider_data", None)
    return bool(getattr(part, "cache", None)) or MARKER in (data or ())


def fit_markers(blocks: list[Block], ends: Iterable[Block], prompt_cache: CacheMarker | None) -> None:
    """Changes the blocks' markers in place, to what the API takes.

    Args:
        blocks: Every block of the request, in the order of the prompt: tools, system prompt, messages.
        ends: The blocks that `prompt_cache` marks if the user's markers leave room, most useful first.
        prompt_cache: The request's option.
    """
    holders = [block for block in blocks if MARKER in block]
    if prompt_cache and (room := _MOST_MARKERS - len(holders)) > 0:
        for block in [end for end in ends if MARKER not in end][:room]:
            marked(block, prompt_cache)
        holders = [block for block in blocks if MARKER in block]
    # Keep the first marker, which the most conversations share, and the last, which cover the most text.
    while len(holders) > _MOST_MARKERS:
        del holders.pop(1)[MARKER]
    # The API refuses a long marker after a short one, so all those before a long one become long.
    is_long = False
    for block in reversed(holders):
        is_long = is_long or block[MARKER].get("ttl") == "1h"
        marked(block, "long" if is_long else None)
