"""Sends each delta of a paced stream from the callback that brought it, without waking the response's task.

Everything else waits for that task, and so do the deltas of a burst, which then go out in one write.
"""

import asyncio
from inspect import ismethod
from threading import get_ident
from time import monotonic
from typing import Any

from starlette.types import Send

from rxllm.protocol.events import FREQUENT_EVENTS
from rxllm.runtime.flow import Flow
from rxllm.runtime.pull import Inbox
from rxllm.web.kept_alive import KeptAlive
from rxllm.web.outgoing import Outgoing

_BURST_SECONDS = 0.001  # a delta that follows a write this closely is taken to have come in the same read


class DirectInbox(Inbox[Any]):
    """An ordinary inbox, until `send_with` is called."""

    __slots__ = ("_client", "_outgoing", "_send", "_thread")

    def __init__(self, outgoing: Outgoing, client: KeptAlive) -> None:
        super().__init__(Flow.of(loop=asyncio.get_running_loop()))
        self._outgoing, self._client = outgoing, client
        self._thread: int | None = None  # the only one on which deltas may be sent

    def send_with(self, send: Send) -> None:
        """Call it once the response has begun. Only uvicorn's own `send` is known to work outside a task."""
        if ismethod(send) and send.__module__.startswith("uvicorn.protocols.http."):
            self._send, self._thread = send, get_ident()

    def on_next(self, item: Any) -> None:
        client, is_next_in_line = self._client, self._wake is not None and self._thread == get_ident()
        if not is_next_in_line or type(item) not in FREQUENT_EVENTS:
            return super().on_next(item)
        if client.idle_since is None or monotonic() - client.idle_since < _BURST_SECONDS:
            return super().on_next(item)
        if body := self._outgoing.framed(item):
            send = self._send
            client.write_now(send({"type": "http.response.body", "body": body, "more_body": True}))
        return None
