"""The messages that arrive while a loop is at work."""

import asyncio
from collections import deque
from typing import Any

from reactivex import Observable

from rxllm.parsing.machine import ignore
from rxllm.protocol.messages import Message
from rxllm.protocol.transcript import Input, normalize
from rxllm.runtime.flow import Cancel, Flow

InboxSource = Observable[Input] | asyncio.Queue[Any]


class Inbox:
    """Holds what an observable has sent. A queue keeps its own messages until they can be delivered."""

    def __init__(self, source: InboxSource | None, flow: Flow) -> None:
        self.messages: deque[Message] = deque()  # filled from any thread
        self.error: Exception | None = None
        self.close: Cancel = ignore
        self._queue = source if isinstance(source, asyncio.Queue) else None
        if isinstance(source, Observable):
            # A flow of its own, so that stopping or pausing the loop loses no message.
            own = Flow.of(flow.subscription.base, flow.loop)
            self.close = source.subscribe(self._add, self._fail, scheduler=own).dispose

    @property
    def has_messages(self) -> bool:
        return bool(self.messages or (self._queue and not self._queue.empty()))

    def to_deliver(self) -> tuple[Message, ...]:
        """All that has arrived. It stays in `messages` until the caller has saved it."""
        while self._queue and not self._queue.empty():
            self._add(self._queue.get_nowait())
            self._queue.task_done()
        return tuple(self.messages)

    def take(self) -> tuple[Message, ...]:
        """Removes the messages that were never delivered, for `loop.end` to hand back."""
        return tuple(self.messages.popleft() for _ in range(len(self.messages)))

    def _add(self, input: Input) -> None:
        self.messages.extend(normalize(input).messages)

    def _fail(self, error: Exception) -> None:
        self.error = error
