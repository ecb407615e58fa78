"""Notes: data for a browser that is in no event. They are sent and stored along with the events."""

from contextlib import suppress
from functools import cache
from typing import Any, Literal

import msgspec
from msgspec import Struct

from rxllm.protocol.errors import MisuseError
from rxllm.protocol.messages import WaitReason
from rxllm.protocol.parts import ToolCall

_DATA_TAG = "rxllm.data"


class _Note(Struct, frozen=True, omit_defaults=True):
    pass


class Data(_Note, frozen=True, tag=_DATA_TAG):
    """A value of your own for the page: a `data-<name>` part in the AI SDK, and a `CUSTOM` event in AG-UI.

    Yield it from a tool, or merge it into the stream just before `sinks.serve` or `sinks.publish`.
    The model never sees it.

    Args:
        name: What the page knows this kind of value by.
        value: Anything that JSON can hold.
        id: A later value with the same name and id replaces this one.
        transient: If true, the AI SDK gives it to `onData` and does not keep it in the message.

    Example:
        ```python
        from rxllm import web

        def tide(port: str):
            yield web.Data("map", {"port": port})
            yield "Noon."
        ```
    """

    name: str
    value: Any
    id: str | None = None
    transient: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name and isinstance(self.id, str | None)):
            raise MisuseError(f"The name and id of Data are strings, not {self.name!r} and {self.id!r}.")


class Opening(_Note, frozen=True, tag="opening"):
    """The ids and state that the answer takes over from the request. It comes before any event."""

    message_id: str | None = None
    chat_id: str | None = None
    run_id: str | None = None
    model: str | None = None  # the name that the client asked for
    open_calls: frozenset[str] | None = None  # those that the client shows with no result, if that is known
    recap: tuple[dict[str, Any], ...] = ()  # the message that is being continued, for a reconnection
    namespaces: dict[str, str] = {}  # of the client's tools that are in one, by the tool's full name


class Sealed(_Note, frozen=True, tag="sealed"):
    """An encrypted message, which the browser keeps and sends back with its history."""

    of: Literal["answer", "input"]
    token: str


class Pending(_Note, frozen=True, tag="pending"):
    """A call that the client has to decide. Its id includes those of the sub-agents that it is in."""

    call: ToolCall
    reason: WaitReason
    ticket: str | None = None


Note = Data | Opening | Sealed | Pending


def as_data(value: object) -> Data | None:
    """Returns the `Data` that a JSON value stands for, if any. A tool's progress is stored as plain JSON."""
    if isinstance(value, dict) and value.get("type") == _DATA_TAG:
        with suppress(msgspec.ValidationError):
            return msgspec.convert(value, Data)
    return None


def read_note(line: bytes) -> Note:
    """Decodes a stored note."""
    return _decoder().decode(line)


@cache
def _decoder() -> msgspec.json.Decoder[Note]:
    return msgspec.json.Decoder(Note)
