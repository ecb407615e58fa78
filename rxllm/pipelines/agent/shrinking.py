"""How a conversation that has outgrown its window is made smaller. No requests are made here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Part, ProviderPart, Reasoning, Refusal, Text, ToolCall, ToolResult
from rxllm.protocol.tokens import CHARACTERS_PER_TOKEN, message_characters
from rxllm.protocol.transcript import Transcript

CLEARED = "[This output was cleared to save space. Call the tool again if you need it.]"
SUMMARY_HEADING = "A summary of the conversation so far, which has been shortened to save space:"

_ENOUGH = 0.6  # of the room; any fuller, and the next few steps would need compacting again
_WORTHWHILE = 0.25  # of the room; a summary that frees less would be asked for again in the next step
_OUTPUT_IN_SUMMARY = 2000  # characters of each tool output that the summariser reads


@dataclass(frozen=True)
class Plan:
    """How to shorten a conversation.

    Attributes:
        kept: The messages that stay.
        room: The characters that the model's window can hold.
        head: The messages to summarise. With none, `kept` is the whole new conversation.
        summary_at: The position in `kept` where the summary goes.
    """

    kept: tuple[Message, ...]
    room: int
    head: tuple[Message, ...] = ()
    summary_at: int = 0

    def transcript(self, summary: str = "") -> Transcript:
        inserted = [Message.user(f"{SUMMARY_HEADING}\n\n{summary}")] if self.head else []
        messages = (*self.kept[: self.summary_at], *inserted, *self.kept[self.summary_at :])
        return Transcript(tuple(replace(message, usage=None, fingerprint=None) for message in messages))


def plan_for(context: Transcript, tokens: int, usable: int, keep_tokens: int | None) -> Plan | None:
    """A plan that fits `context`, which has `tokens`, into `usable` tokens. `None` if nothing can go."""
    characters_per_token = max(min(size(context.messages) / max(tokens, 1), CHARACTERS_PER_TOKEN), 0.5)
    tail = usable // 4 if keep_tokens is None else min(keep_tokens, usable // 2)
    return _plan(context.messages, int(usable * characters_per_token), int(tail * characters_per_token))


def is_worthwhile(plan: Plan, context: Transcript) -> bool:
    """Whether the plan needs no summary, or frees enough room to be worth the request for one."""
    return not plan.head or size(context.messages) - size(plan.kept) >= plan.room * _WORTHWHILE


def _plan(messages: tuple[Message, ...], room: int, tail_size: int) -> Plan | None:
    """Sizes are in characters."""
    cut = _tail_start(messages, tail_size)
    head, tail = messages[:cut], messages[cut:]
    system = tuple(message for message in head if message.role == "system")
    if size(system) + size(tail) > room:  # the latest outputs alone do not fit
        outputs = sum(len(message.tool_results) for message in tail)
        tail = _with_outputs_cut(tail, room // 2 // max(outputs, 1))
    cleared = (*_with_outputs_cut(head, 0), *tail)
    rest = tuple(message for message in head if message.role != "system")
    # The request that is being worked on stays word for word, if it is short.
    asked = [message for message in messages if message.role == "user" and not _is_summary(message)][-1:]
    request = [each for each in asked if not _is_among(each, tail) and size([each]) <= tail_size]
    has_nothing_to_summarise = all(_is_among(each, request) for each in rest)
    if size(cleared) <= room * _ENOUGH or has_nothing_to_summarise:
        return None if cleared == messages else Plan(cleared, room)
    return Plan((*system, *request, *tail), room, rest, len(system))


def _is_among(message: Message, messages: Sequence[Message]) -> bool:
    """By identity, since a user may say the same thing twice."""
    return any(message is each for each in messages)


def size(messages: Sequence[Message]) -> int:
    return sum(map(message_characters, messages))


def passages(head: Sequence[Message], limit: int) -> list[str]:
    """The head as plain text, in stretches that each fit one request."""
    text = "\n\n".join(
        line for message in _with_outputs_cut(head, _OUTPUT_IN_SUMMARY) for line in _lines(message)
    )
    return [text[at : at + limit] for at in range(0, len(text), limit)] or [""]


def _tail_start(messages: tuple[Message, ...], tail_size: int) -> int:
    """At least the last turn. A tail never begins between a call and its result."""
    start, used, awaiting_call = len(messages), 0, False
    for at in reversed(range(len(messages))):
        message = messages[at]
        used += message_characters(message)
        if used > tail_size and start < len(messages):
            break
        awaiting_call = message.role != "assistant" and (awaiting_call or bool(message.tool_results))
        if not awaiting_call and message.role != "system":
            start = at
    return start


def _with_outputs_cut(messages: Sequence[Message], limit: int) -> tuple[Message, ...]:
    return tuple(
        replace(message, content=tuple(_cut(part, limit) for part in message.content))
        if message.tool_results
        else message
        for message in messages
    )


def _cut(part: Part, limit: int) -> Part:
    if not isinstance(part, ToolResult):
        return part
    text, half = part.content, limit // 2
    if len(text) <= max(limit, len(CLEARED)):
        return part if limit else replace(part, attachments=())
    if not half:
        return replace(part, content=CLEARED, attachments=())
    return replace(
        part, content=f"{text[:half]}\n[{len(text) - 2 * half:,} characters were cut here.]\n{text[-half:]}"
    )


def _is_summary(message: Message) -> bool:
    return message.text.startswith(SUMMARY_HEADING)


def _lines(message: Message) -> Iterator[str]:
    for part in message.content:
        match part:
            case Text() | Refusal():
                yield f"{message.role}: {part.text}"
            case ToolCall():
                yield f"{message.role} called {part.name}: {part.arguments_text or part.arguments}"
            case ToolResult():
                yield f"{'error' if part.is_error else 'result'} of {part.name}: {part.content}"
            case Reasoning() | ProviderPart():
                pass
            case _:
                yield f"{message.role} attached a {part.type}"
