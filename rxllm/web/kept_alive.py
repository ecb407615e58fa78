"""Writes to a client or a store one at a time, with heartbeats when there is nothing to say."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import closing
from functools import partial
from time import monotonic
from types import coroutine
from typing import Any


class KeptAlive:
    """Passes on writes, and sends an empty one as a heartbeat after `seconds` of silence."""

    __slots__ = ("__dict__", "idle_since")

    def __init__(self, write: Callable[[bytes], Awaitable[None]], seconds: float | None) -> None:
        self._write, self._seconds = write, seconds
        self.idle_since: float | None = monotonic()  # `None` during a write
        self._tasks = asyncio.TaskGroup()
        self._other_write: asyncio.Task[None] | None = None  # one that did not come through `write`
        self._timer: asyncio.TimerHandle | None = None

    async def during(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs `work`, which makes the writes. If a heartbeat fails, `work` is cancelled."""
        try:
            async with self._tasks:
                try:
                    self._beat_if_due(asyncio.current_task())
                    await work
                finally:
                    self._seconds = None
                    if self._timer:
                        self._timer.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def write(self, data: bytes) -> None:
        """Writes, after any write that has begun."""
        while self._other_write:
            await self._other_write
        self.idle_since = None
        await self._write(data)
        self.idle_since = monotonic()

    def write_now(self, writing: Awaitable[None]) -> None:
        """Runs a write from a callback, while idle. It gets a task only if it has to wait."""
        steps = writing.__await__()
        for awaited in steps:
            return self._in_task(partial(_rest_of, steps, awaited))
        self.idle_since = monotonic()

    def _beat_if_due(self, working: asyncio.Task[Any] | None) -> None:
        if not self._seconds:
            return
        wait = self._seconds if self.idle_since is None else self.idle_since + self._seconds - monotonic()
        if wait <= 0:
            # Cancelled work may still wait for its tools. A heartbeat that failed would cut that wait short.
            if not (working and working.cancelling()):
                self._in_task(self._beat)
            wait = self._seconds
        self._timer = asyncio.get_running_loop().call_later(wait, self._beat_if_due, working)

    async def _beat(self) -> None:
        if self._seconds:  # the work may have ended before this task began
            await self._write(b"")

    def _in_task(self, write: Callable[[], Awaitable[None]]) -> None:
        async def writing() -> None:
            await write()
            self._other_write, self.idle_since = None, monotonic()

        self.idle_since = None
        task = self._tasks.create_task(writing())
        if not task.done():  # under `eager_task_factory`, it may have run already
            self._other_write = task


@coroutine
def _rest_of(begun: Generator[Any, None, None], awaited: object) -> Generator[Any, None, None]:
    """Goes on with a coroutine that has run up to its first wait, which is for `awaited`."""
    with closing(begun):
        yield awaited
        yield from begun
