"""The interface between a request and whatever answers it: the network, a recording or a script.

A transport takes a `Post` and returns an open reply. The reply pushes its body to a callback, pauses when
that callback returns False, and is aborted by `close`. A reply that can only be read is adapted to this.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeVar, cast

from rxllm.protocol.events import StepEnd

Method = Literal["GET", "POST"]
Receive = Callable[[bytes], bool]  # takes the next bytes of a body, and returns whether it wants more now


@dataclass(frozen=True, slots=True)
class Post:
    """An HTTP request, which is a POST unless it reads a background response.

    The names of `headers` are in lower case.
    """

    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    wire: str
    method: Method = "POST"


class _Response(Protocol):
    @property
    def status(self) -> int: ...

    @property
    def headers(self) -> Mapping[str, str]:
        """Can be read by lower-case names."""

    async def close(self, outcome: StepEnd | None) -> None:
        """Called once. `outcome` is how the step ended, or `None` if its reader left before that."""


class PushingReply(_Response, Protocol):
    """An open response that hands its body over as it arrives."""

    async def push(self, receive: Receive) -> bool:
        """Calls `receive` with each piece of the body, on the event loop's thread.

        Returns True at the end of the body. Returns False, paused, as soon as `receive` has returned False;
        calling it again resumes. If the body breaks off, it raises after the last bytes that arrived.
        """


class Reply(_Response, Protocol):
    """An open response that is asked for its body. It is simpler to write, and costs more for each event."""

    def read(self) -> Awaitable[bytes]:
        """The next bytes of the body, or none at its end."""


# A transport fails the step by raising `StreamError`, or a network library's own error.
Transport = Callable[[Post], Awaitable[PushingReply | Reply]]

_Transport = TypeVar("_Transport", bound=Transport)


def offline(transport: _Transport) -> _Transport:
    """Marks a transport that reaches no provider, so that no credential is fetched for it."""
    vars(transport)["is_offline"] = True
    return transport


def is_offline(transport: Transport) -> bool:
    """Whether `offline` has marked this transport."""
    return hasattr(transport, "is_offline")


def pushing(reply: PushingReply | Reply) -> PushingReply:
    """The reply itself if it pushes, or else an adapter that reads it."""
    return cast(PushingReply, reply) if hasattr(reply, "push") else _Pulled(reply)


class _Pulled:
    def __init__(self, reply: Reply) -> None:
        self._reply, self.status, self.headers = reply, reply.status, reply.headers

    async def push(self, receive: Receive) -> bool:
        while chunk := await self._reply.read():
            if not receive(chunk):
                return False
        return True

    async def close(self, outcome: StepEnd | None) -> None:
        await self._reply.close(outcome)
