"""Token counts where the provider has not given one."""

from collections.abc import Iterable
from math import ceil
from zlib import crc32

from msgspec.structs import force_setattr, replace

from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.events import StepEnd, StepStart
from rxllm.protocol.json import dumps
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import File, Image, Part, ProviderPart, ToolCall, ToolResult, ToolSpec
from rxllm.protocol.transcript import Input, normalize
from rxllm.protocol.usage import Usage

CHARACTERS_PER_TOKEN = 3.5
IMAGE_CHARACTERS = 4800


def estimate_tokens(transcript: Input, tools: Iterable[ToolSpec] = ()) -> int:
    """The size of a conversation: the last reported usage that still holds, plus an estimate of the rest.

    Args:
        transcript: The conversation, in any form that `sources.chat` takes.
        tools: The tools on offer, which take room too.

    Example:
        ```python
        from rxllm import estimate_tokens

        assert estimate_tokens("When is high tide?") == 6
        ```
    """
    return _estimate(normalize(transcript).messages, tool_characters(tools))


def tool_characters(tools: Iterable[ToolSpec]) -> int:
    return sum(len(dumps(tool)) for tool in tools)


def _estimate(messages: tuple[Message, ...], for_tools: int) -> int:
    counted, exact = _last_valid_count(messages)
    characters = sum(map(message_characters, messages[counted:]))
    if not counted:  # a reported count already includes the tools
        characters += for_tools
    return exact + tokens_in(characters)


def tokens_in(characters: int) -> int:
    return ceil(characters / CHARACTERS_PER_TOKEN)


def fingerprint(messages: Iterable[Message], before: int = 0) -> int:
    """A checksum of messages. When one is edited, added or dropped, it shows that later usage is stale."""
    return _fingerprints(messages, before)[-1]


def _fingerprints(messages: Iterable[Message], before: int = 0) -> list[int]:
    """The fingerprint of the first 0, 1, 2... messages.

    Each message keeps its last result, since a conversation is checked again at each step.
    """
    fingerprints = [before]
    for message in messages:
        known = getattr(message, "_fingerprinted", None)
        if known is None or known[0] != before:
            content = [replace(part, timing=None) if part.timing else part for part in message.content]
            after = crc32(dumps((message.role, content, message.sections)), before)
            force_setattr(message, "_fingerprinted", known := (before, after))
        fingerprints.append(before := known[1])
    return fingerprints


def _last_valid_count(messages: tuple[Message, ...]) -> tuple[int, int]:
    """How many messages the latest usage that still holds has counted, and their tokens."""
    fingerprints: list[int] = []
    for count in range(len(messages), 0, -1):
        usage, noted = messages[count - 1].usage, messages[count - 1].fingerprint
        if not usage or not usage.input_tokens or usage.estimated:
            continue
        if noted is not None and not fingerprints:
            fingerprints = _fingerprints(messages[:count])
        if noted is None or noted == fingerprints[count]:
            return count, usage.context_tokens or usage.total_tokens
    return 0, 0


def message_characters(message: Message) -> int:
    characters = sum(map(_part_characters, message.content))
    if message.role == "system":
        characters += sum(len(text or "") for text in (message.sections or {}).values())
        characters += tool_characters(message.add_tools)
    return characters


def _part_characters(part: Part) -> int:
    match part:
        case File(data=bytes(data), media_type=str(media_type)) if media_type.startswith("text/"):
            return len(data)
        case Image() | File():
            return IMAGE_CHARACTERS
        case ToolCall():
            return len(part.name) + len(part.arguments_text or dumps(part.arguments))
        case ToolResult():
            return len(part.content) + sum(map(_part_characters, part.attachments))
        case ProviderPart():
            return len(dumps(part.data))
    return len(part.text)


def billed_usage(start: StepStart, end: StepEnd) -> Usage | None:
    """What a step is likely to be billed for: its usage, with any gaps estimated. `None` is nothing."""
    usage = end.usage
    if not end.sent:
        return None
    if usage and not usage.estimated and None not in (usage.input_tokens, usage.output_tokens):
        return usage
    nothing_arrived = not usage and not end.message.content
    if end.error and nothing_arrived and not _may_have_begun(end.error):
        return None
    return estimated_usage(start, usage, message_characters(end.message))


def _may_have_begun(error: ErrorInfo) -> bool:
    """Whether the model may have read the input, although nothing came back. A refused request is free."""
    if error.kind in ("timeout", "truncated-stream"):
        return True
    accepted = error.status is not None and 200 <= error.status < 300
    return accepted and error.kind in ("network", "invalid-response")


def estimated_usage(start: StepStart, reported: Usage | None, output_characters: int) -> Usage:
    usage = reported or Usage()
    return replace(
        usage,
        input_tokens=usage.input_tokens or _estimate(tuple(start.input or ()), start.tool_characters),
        output_tokens=max(usage.output_tokens or 0, tokens_in(output_characters)),
        estimated=True,
    )
