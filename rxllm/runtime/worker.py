"""A thread for code that blocks.

A pool would not do: it has few threads, may move a generator between them, and is waited for at exit.
"""

import asyncio
import threading
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from rxllm.runtime.loops import call_soon, resolve

T = TypeVar("T")


class Worker:
    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self.busy = False
        self._thread = threading.Thread(
            target=copy_context().run, args=(self._serve,), name=name, daemon=True
        )
        self._thread.start()

    async def call(self, function: Callable[[], T]) -> T:
        """Cancelling this leaves the function running, and the worker `busy`."""
        loop = asyncio.get_running_loop()
        returned: asyncio.Future[None] = loop.create_future()
        values: list[Any] = []
        errors: list[BaseException] = []

        def job() -> None:
            try:
                values.append(function())
            except BaseException as error:
                errors.append(error)
            self.busy = False
            call_soon(loop, partial(resolve, returned))

        self.busy = True
        self._jobs.put(job)
        await returned
        if errors:
            raise errors[0]
        value: T = values[0]
        return value

    def close(self, last: Callable[[], object] | None = None) -> None:
        """Runs `last`, and ends the thread, as soon as any call has returned."""
        if last:
            self._jobs.put(last)
        self._jobs.put(None)
        if not self.busy:
            self._thread.join(0.05)

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()
