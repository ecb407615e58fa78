"""Keeps a long conversation from costing the event loop its whole size at each step."""

from weakref import WeakKeyDictionary

from rxllm.protocol.messages import Message
from rxllm.protocol.parts import File, Image, Part, Text, ToolResult
from rxllm.protocol.tokens import fingerprint
from rxllm.runtime.flow import Flow

# Past either of these, encoding takes several milliseconds, which is worth a thread.
_LARGE_BYTES = 2_000_000
_MANY_MESSAGES = 2000
_FEW_MESSAGES = 4  # not worth remembering

_last_of_run: WeakKeyDictionary[object, tuple[tuple[Message, ...], int]] = WeakKeyDictionary()


def is_large(messages: tuple[Message, ...]) -> bool:
    """Whether to encode these messages on a thread."""
    if len(messages) > _MANY_MESSAGES:
        return True
    return sum([_size(part) for message in messages for part in message.content]) > _LARGE_BYTES


def _size(part: Part) -> int:
    if type(part) is Text:
        return len(part.text)
    if type(part) is ToolResult:
        return len(part.content) + (sum(map(_size, part.attachments)) if part.attachments else 0)
    return len(part.data or b"") if type(part) is Image or type(part) is File else 0


def input_fingerprint(messages: tuple[Message, ...], flow: Flow) -> int:
    """`fingerprint(messages)`. If they continue the run's previous request, only the new ones are read."""
    if len(messages) <= _FEW_MESSAGES:
        return fingerprint(messages)
    earlier, value = _last_of_run.get(flow.subscription, ((), 0))
    if messages[: len(earlier)] != earlier:
        earlier, value = (), 0
    value = fingerprint(messages[len(earlier) :], value)
    _last_of_run[flow.subscription] = messages, value
    return value
