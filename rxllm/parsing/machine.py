"""The two shapes that a decoding stage takes."""

from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

from rxllm.protocol.errors import ErrorInfo
from rxllm.protocol.fragments import End, Frame

In = TypeVar("In")
Out = TypeVar("Out")


def ignore(*_: object) -> None:
    """A callback that does nothing."""


class Machine(Generic[In, Out]):
    """Hands its output to `emit`, and calls `done` after the last of it. Its driver sets these."""

    __slots__ = ("__dict__", "emit", "emit_delta")

    def __init__(self) -> None:
        self.emit: Callable[[Out], None] = ignore
        self.emit_delta: Callable[[Out], None] = ignore  # the same, for deltas and running usage
        self.done: Callable[[], None] = ignore

    def start(self) -> None:
        """Input is about to come."""

    def feed(self, item: In) -> None:
        raise NotImplementedError

    def flush(self) -> None:
        """The input ended."""
        raise NotImplementedError


class Framer(Protocol):
    """Cuts bytes into frames. A failure is an `End`, after the frames that came before it."""

    def feed(self, chunk: bytes) -> Sequence[Frame | End]: ...

    def flush(self) -> Sequence[Frame | End]: ...


def too_large(what: str, limit: int, setting: str) -> End:
    message = f"{what} is larger than the limit of {limit:,} bytes (Limits.{setting})."
    return End(ErrorInfo("invalid-response", message))


def event_too_large(limit: int) -> End:
    return too_large("One event", limit, "event_bytes")


def not_utf8(error: UnicodeDecodeError) -> End:
    culprit = error.object[error.start : error.start + 1].hex()
    return End(
        ErrorInfo("invalid-response", f"The response is not valid UTF-8: it has a stray byte 0x{culprit}.")
    )
