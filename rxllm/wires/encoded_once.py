"""Splits a request's turns into those whose JSON can be reused, and the rest."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Raw

from rxllm.protocol.json import dumps
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Part, ToolResult
from rxllm.wires.memo import Encoded
from rxllm.wires.request import Request


def encoded_once(
    request: Request,
    wire: str,
    turns: list[Message],
    write: Callable[[list[Message]], list[Any]],
    affects_others: Callable[[Part], bool] | None = None,
) -> tuple[Sequence[Any], list[Message]]:
    """The items of the earlier turns, ready to go into the body, and the turns that are still to be written.

    Args:
        request: The request being encoded.
        wire: The wire's name.
        turns: What `sendable` gave.
        write: Makes the items for some turns.
        affects_others: True for a part whose encoding depends on other turns, or changes theirs. From such a
            part on, nothing is reused.
    """
    if request.memo is None:
        return (), turns
    key = wire, request.model
    known = request.memo.encoded.get(key, Encoded())
    start = cut = len(known.turns)
    if known.dialect != request.dialect or tuple(turns[:start]) != known.turns or not _may_cut(turns, start):
        known, start, cut = Encoded(request.dialect), 0, 0
    for at in range(start, len(turns)):
        if _may_cut(turns, at):
            cut = at
        if affects_others and any(map(affects_others, _parts(turns[at]))):
            break
    if cut > start:
        items = [Raw(dumps(item)) for item in write(turns[start:cut])]
        known = request.memo.encoded[key] = Encoded(
            request.dialect, tuple(turns[:cut]), (*known.items, *items)
        )
    return known.items, turns[cut:]


def _may_cut(turns: list[Message], at: int) -> bool:
    """Wires join turns of one role and leave out empty ones, so they are cut only where an answer begins."""
    if not 0 < at < len(turns) or turns[at].role != "assistant":
        return False
    before, answer = turns[at - 1], turns[at]
    has_asked = before.role == "tool" or (before.role == "user" and before.text.strip())
    return bool(has_asked and (answer.tool_calls or answer.text.strip()))


def _parts(turn: Message) -> list[Part]:
    attachments = (each for part in turn.content if isinstance(part, ToolResult) for each in part.attachments)
    return [*turn.content, *attachments]
