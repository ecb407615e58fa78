"""The base of stages that let events wait, and then pass them on in order."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from rxllm.parsing.machine import ignore
from rxllm.protocol.events import Event
from rxllm.runtime.stage import Stage

Entry = TypeVar("Entry")


class Backlog(Stage[Event, Event], Generic[Entry]):
    """Delays the source's completion or error until the queue is empty.

    A subclass fills `queue`, calls `drain`, and defines `advance`. It may pause the source with
    `flow.hold(self)`, which lasts until the queue is empty.
    """

    def __init__(self) -> None:
        self.queue: deque[Entry] = deque()
        self.ending: Callable[[], None] | None = None

    def advance(self) -> None:
        """Passes on as much of the queue as may go now."""
        raise NotImplementedError

    def start(self) -> None:
        self.on_close(self._let_go)
        self.connect()

    def _let_go(self) -> None:
        self.flow.release(self)
        self.ending = self.ending and ignore  # it refers to this stage, which can now be freed

    def on_completed(self) -> None:
        self.end_with(self.complete)

    def on_error(self, error: Exception) -> None:
        self.end_with(partial(self.fail, error))

    def end_with(self, ending: Callable[[], None]) -> None:
        self.ending = ending
        self.guarded(self.drain)

    def drain(self) -> None:
        self.advance()
        if not self.queue:
            self.flow.release(self)
            if self.ending:
                self.ending()
