"""How a conversation that has outgrown its window is made smaller. No requests are made here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from rxllm.protocol.messages import Message
from rxllm.protocol.parts import Part, ProviderPart, Reasoning, Refusal, Text, ToolCall, ToolResult
from rxllm.protocol.tokens import message_characters
from rxllm.protocol.transcript import Transcript

CLEARED = "[This output was cleared to save space. Call the tool again if you need it.]"
SUMMARY_HEADING = "A summary of the conversation so far, which has been shortened to save space:"

_ENOUGH = 0.6  # of the room; any fuller, and the next few steps would need compacting again
_OUTPUT_IN_SUMMARY = 2000  # characters of each tool output that the summariser reads


@dataclass(frozen=True)
class Plan:
    """With no `head`, `kept` is the new conversation. Otherwise a summary of `head` goes into it."""

    kept: tuple[Message, ...]
    head: tuple[Message, ...] = ()
    summary_at: int = 0

    def transcript(self, summary: str = "") -> Transcript:
        inserted = [Message.user(f"{SUMMARY_HEADING}\n\n{summary}")] if self.head else []
        messages = (*self.kept[: self.summary_at], *inserted, *self.kept[self.summary_at :])
        return Transcript(tuple(replace(message, usage=None, fingerprint=None) for message in messages))


def plan(messages: tuple[Message, ...], room: int, tail_size: int) -> Plan | None:
    """Sizes are in characters. `None` if nothing can be taken out."""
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
    request = [each for each in asked if not any(each is kept for kept in tail) and size([each]) <= tail_size]
    if size(cleared) <= room * _ENOUGH or all(any(each is kept for kept in request) for each in rest):
        return None if cleared == messages else Plan(cleared)
    return Plan((*system, *request, *tail), rest, len(system))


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
