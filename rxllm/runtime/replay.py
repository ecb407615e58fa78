"""A log that any number of readers follow from its beginning, each on its own loop and at its own pace."""

from asyncio import AbstractEventLoop
from collections.abc import Callable
from threading import Lock
from typing import Any, Generic, TypeVar

from rxllm.runtime.loops import call_soon, running_loop
from rxllm.runtime.stage import Stage

T = TypeVar("T")

_membership = Lock()


class Log(Generic[T]):
    """One writer appends and ends it. `on_change` hears of readers that come, catch up or leave."""

    def __init__(self, on_change: Callable[[], None] | None = None) -> None:
        self.items: list[T] = []
        self.ended = False
        self.error: Exception | None = None
        self.readers: list[Reader[T]] = []
        self.on_change = on_change
        self.loop: AbstractEventLoop | None = None  # the writer's, which serves readers that have none

    def append(self, item: T) -> None:
        self.items.append(item)
        for reader in self.readers:
            reader.wake()

    def end(self, error: Exception | None = None) -> None:
        self.error, self.ended = error, True
        for reader in self.readers:
            reader.wake()


class Reader(Stage[Any, T]):
    """Emits a log from its beginning. It waits while its own flow is held, and troubles no other reader."""

    def __init__(self, log: Log[T], ignores_stops: bool = False) -> None:
        self._log, self._position, self._ignores_stops = log, 0, ignores_stops
        self.behind = False  # waiting for its flow, or for its turn on another loop
        self._reading = False

    def start(self) -> None:
        self._loop = self.flow.subscription.loop or (None if self._log.ended else self._log.loop)
        # The list is replaced, not changed, because the writer may be going through it on another thread.
        with _membership:
            self._log.readers = [*self._log.readers, self]
        self.on_close(self._leave)
        self.on_stop(self._stopped)
        self.wake()
        self._changed()

    def _stopped(self) -> None:
        if self.flow.interrupt and not self._ignores_stops:
            self.complete()

    def wake(self) -> None:
        if self.behind:
            return
        if self._loop is None or self._loop is running_loop():
            self._read()
        else:
            self.behind = True
            call_soon(self._loop, self._resume)

    def _resume(self) -> None:
        self.behind = False
        self._read()
        self._changed()

    def _read(self) -> None:
        if self._reading:
            return
        log, holds = self._log, self.flow.holds
        self._reading = True
        try:
            while self._position < len(log.items) and not holds:
                self._position += 1
                self.emit(log.items[self._position - 1])
        except Exception as error:
            self.fail(error)
        finally:
            self._reading = False
        if log.ended and self._position >= len(log.items):
            if log.error:
                self.fail(log.error)
            self.complete()
        elif self._position < len(log.items) and not self.closed:
            self.behind = True
            self.flow.when_ready(self._resume)

    def _leave(self) -> None:
        with _membership:
            self._log.readers = [reader for reader in self._log.readers if reader is not self]
        self._changed()

    def _changed(self) -> None:
        if self._log.on_change:
            self._log.on_change()
