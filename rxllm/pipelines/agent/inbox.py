"""The messages that arrive while a loop is at work."""

from collections import deque

from reactivex import Observable

from rxllm.parsing.machine import ignore
from rxllm.protocol.messages import Message
from rxllm.protocol.transcript import Input, normalize
from rxllm.runtime.flow import Cancel, Flow


class Inbox:
    """Filled from any thread. It has a flow of its own, so stopping or pausing the loop loses no message."""

    def __init__(self, source: Observable[Input] | None, flow: Flow) -> None:
        self.messages: deque[Message] = deque()
        self.error: Exception | None = None
        self.close: Cancel = ignore
        if source is not None:
            own = Flow.of(flow.subscription.base, flow.loop)
            self.close = source.subscribe(self._add, self._fail, scheduler=own).dispose

    def take(self) -> tuple[Message, ...]:
        return tuple(self.messages.popleft() for _ in range(len(self.messages)))

    def _add(self, input: Input) -> None:
        self.messages.extend(normalize(input).messages)

    def _fail(self, error: Exception) -> None:
        self.error = error
