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
from rxllm.web.outgoing import Outgoing, sse_events

_BURST_SECONDS = 0.001  # a delta that follows a write this closely is taken to have come in the same read


class DirectInbox(Inbox[Any]):
    """An ordinary inbox, until `go_direct` is called."""

    __slots__ = ("_client", "_field", "_outgoing", "_send", "_thread")

    def __init__(self, outgoing: Outgoing, client: KeptAlive, send: Send) -> None:
        super().__init__(Flow.of(loop=asyncio.get_running_loop()))
        self._outgoing, self._client, self._send = outgoing, client, send
        self._field = outgoing.encoder.first_field
        self._thread: int | None = None  # the only one on which deltas may be sent

    def go_direct(self) -> None:
        """Call it once the response has begun. Only uvicorn's own `send` is known to work outside a task."""
        if ismethod(self._send) and self._send.__module__.startswith("uvicorn.protocols.http."):
            self._thread = get_ident()

    def on_next(self, item: Any) -> None:
        client, outgoing, send = self._client, self._outgoing, self._send
        if self._wake is None or self._thread != get_ident() or type(item) not in FREQUENT_EVENTS:
            return super().on_next(item)
        if client.idle_since is None or monotonic() - client.idle_since < _BURST_SECONDS:
            return super().on_next(item)
        outgoing.feed(item)
        if outgoing.payloads:
            body = sse_events(outgoing.payloads, self._field)
            outgoing.payloads.clear()
            client.write_now(send({"type": "http.response.body", "body": body, "more_body": True}))
        return None
