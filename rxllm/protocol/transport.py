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
    """The HTTP request that a transport is given.

    Args:
        url: The whole URL.
        headers: Their names are in lower case. They hold the model's credential.
        body: The JSON.
        wire: The name of the API format.
        method: "POST", unless the request reads a background response.

    Example:
        ```python
        from rxllm import Model, sinks, sources
        from rxllm.transport import Post, Reply

        async def unplugged(post: Post) -> Reply:
            raise OSError(f"Cannot send {len(post.body)} bytes.")

        model = Model(id="local", wire="openai-chat", transport=unplugged)
        end = await sources.chat(model, "Hi", max_retries=0).pipe(sinks.result())
        assert end.status == "failed"
        ```
    """

    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    wire: str
    method: Method = "POST"


class _Response(Protocol):
    @property
    def status(self) -> int:
        """The HTTP status."""

    @property
    def headers(self) -> Mapping[str, str]:
        """The HTTP headers, which are looked up by lower-case names."""

    async def close(self, outcome: StepEnd | None) -> None:
        """Ends the request. It is called once.

        Args:
            outcome: How the step ended, or `None` if its reader left before that.
        """


class PushingReply(_Response, Protocol):
    """An open response that hands its body over as it arrives, which saves waking a task for each event.

    Example:
        ```python
        from rxllm import Model, pipelines
        from rxllm.transport import Post, PushingReply

        class Canned:
            status, headers = 200, {"content-type": "text/event-stream"}
            body = b'data: {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}\\n\\n'

            async def push(self, receive) -> bool:
                piece, self.body = self.body, b""
                return receive(piece) if piece else True

            async def close(self, outcome: object) -> None:
                pass

        async def transport(post: Post) -> PushingReply:
            return Canned()

        model = Model(id="local", wire="openai-chat", transport=transport)
        assert (await pipelines.complete(model, "Hello.")).text == "Hi"
        ```
    """

    async def push(self, receive: Receive) -> bool:
        """Calls `receive` with each piece of the body, on the event loop's thread.

        Returns True at the end of the body. Returns False, paused, as soon as `receive` has returned False;
        calling it again resumes. If the body breaks off, it raises after the last bytes that arrived.

        Args:
            receive: Takes the next bytes, and returns whether it wants more now.
        """


class Reply(_Response, Protocol):
    """An open response whose body is read piece by piece. It is simpler to write than a `PushingReply`.

    Example:
        ```python
        from rxllm import Model, pipelines
        from rxllm.transport import Post, Reply

        class Canned:
            status, headers = 200, {"content-type": "text/event-stream"}
            body = b'data: {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}\\n\\n'

            async def read(self) -> bytes:
                piece, self.body = self.body, b""
                return piece

            async def close(self, outcome: object) -> None:
                pass

        async def transport(post: Post) -> Reply:
            return Canned()

        model = Model(id="local", wire="openai-chat", transport=transport)
        assert (await pipelines.complete(model, "Hello.")).text == "Hi"
        ```
    """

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
