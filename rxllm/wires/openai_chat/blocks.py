"""Content that is not a string. Mistral's reasoning models, for one, send a list of blocks."""

from collections.abc import Callable
from typing import Any

from rxllm.protocol.fragments import Fragment, Piece, WholePart
from rxllm.protocol.json import dumps
from rxllm.protocol.loose_input import image_from_url
from rxllm.protocol.parts import ProviderPart


def read_blocks(blocks: list[Any], put: Callable[[Fragment], None]) -> None:
    for block in blocks:
        match block:
            case str(text) | {"type": "text", "text": str(text)}:
                if text:
                    put(Piece("text", text))
            case int() | float():  # Cloudflare sends a token that looks like JSON as that value
                put(Piece("text", dumps(block).decode()))
            case {"type": "thinking" | "reasoning"}:
                if text := _thoughts_in(block):
                    put(Piece("reasoning", text))
            case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
                put(WholePart(image_from_url(url)))
            case {"type": str(kind)}:
                put(WholePart(ProviderPart(kind, block)))


def _thoughts_in(block: dict[str, Any]) -> str:
    thoughts = block.get("thinking") or block.get("summary") or ""
    return thoughts if isinstance(thoughts, str) else "".join(each.get("text", "") for each in thoughts)
