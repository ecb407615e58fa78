"""Tells a conversation that is too large to encode on the event loop."""

from msgspec.structs import force_setattr

from rxllm.protocol.messages import Message
from rxllm.protocol.parts import File, Image, Part, Reasoning, Text, ToolCall, ToolResult

# Past either of these, encoding takes several milliseconds, which is worth a thread.
_LARGE_BYTES = 2_000_000
_MANY_MESSAGES = 2000


def is_large(messages: tuple[Message, ...]) -> bool:
    """Whether to encode these messages on a thread."""
    if len(messages) > _MANY_MESSAGES:
        return True
    return sum([getattr(message, "_size", 0) or _measure(message) for message in messages]) > _LARGE_BYTES


def _measure(message: Message) -> int:
    """The message keeps the result, since a conversation is measured again at each step."""
    force_setattr(message, "_size", size := 1 + sum(map(_size, message.content)))
    return size


def _size(part: Part) -> int:
    if type(part) is Text:
        return len(part.text)
    if type(part) is ToolResult:
        return len(part.content) + (sum(map(_size, part.attachments)) if part.attachments else 0)
    if type(part) is ToolCall:
        return len(part.arguments_text)
    if type(part) is Reasoning:
        return len(part.text) + len(part.signature or "") + len(part.encrypted_content or "")
    if type(part) is Image or type(part) is File:
        return len(part.data or part.url or "")  # a `data:` URL holds the whole file
    return 0
