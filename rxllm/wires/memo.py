"""What one request of a loop leaves for the next, so that each message is fitted and encoded only once.

Each entry is replaced whole and never changed, since two requests may be built at once on different threads.
"""

from typing import NamedTuple

from msgspec import Raw

from rxllm.protocol.messages import Message


class Fitted(NamedTuple):
    """The beginning of a transcript, and the turns that it became. An assistant's message follows it."""

    settings: tuple[object, ...] = ()
    messages: tuple[Message, ...] = ()
    turns: tuple[Message, ...] = ()
    call_ids: frozenset[str] = frozenset()


class Encoded(NamedTuple):
    """The first turns of a request, and their items in the body, as JSON."""

    dialect: object = None
    turns: tuple[Message, ...] = ()
    items: tuple[Raw, ...] = ()


class HistoryMemo:
    """Entries go by wire and model, so that a fallback or a hedge does not displace the first choice's."""

    def __init__(self) -> None:
        self.fitted: dict[tuple[str, str], Fitted] = {}
        self.encoded: dict[tuple[str, str], Encoded] = {}
