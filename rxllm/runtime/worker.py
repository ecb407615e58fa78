"""Threads for code that blocks.

A pool would not do: it has few threads, may move a generator between them, and is waited for at exit.
"""

import asyncio
import signal
import threading
import time
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from rxllm.runtime.loops import call_soon, resolve, running_loop

T = TypeVar("T")


class _Jobs:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self.busy = False

    async def call(self, function: Callable[[], T]) -> T:
        """Cancelling this leaves the function running, and the thread `busy`."""
        loop = asyncio.get_running_loop()
        returned: asyncio.Future[None] = loop.create_future()
        values: list[Any] = []
        errors: list[BaseException] = []

        def job() -> None:
            try:
                values.append(function())
            except BaseException as error:
                if isinstance(error, KeyboardInterrupt) and isinstance(self, CallingThread):
                    raise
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

    def serve(self) -> None:
        """Runs calls until `wake`."""
        while job := self._jobs.get():
            job()

    def wake(self) -> None:
        self._jobs.put(None)


class Worker(_Jobs):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._thread = threading.Thread(target=copy_context().run, args=(self.serve,), name=name, daemon=True)
        self._thread.start()

    def close(self, last: Callable[[], object] | None = None) -> None:
        """Runs `last`, and ends the thread, as soon as any call has returned."""
        if last:
            self._jobs.put(last)
        self.wake()
        if not self.busy:
            self._thread.join(0.05)


class CallingThread(_Jobs):
    """The thread that is blocked in `.run()` or `for`.

    Only on the main thread can Ctrl-C end a call to `input()`. On any other, the call would stay behind
    and take the next line that the user types. So hooks that may prompt run here, if this is that thread.
    """

    def __init__(self) -> None:
        super().__init__()
        self.blocked_loop = running_loop()
        self._thread = threading.current_thread()

    @property
    def gets_ctrl_c(self) -> bool:
        is_main = self._thread is threading.main_thread() and hasattr(signal, "pthread_kill")
        return is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler

    async def prompt(self, function: Callable[[], T]) -> T | None:
        """As `call`, but cancelling this interrupts the function, since the caller has to return."""
        lock, running, cancelled = threading.Lock(), False, False

        def interruptible() -> T | None:
            nonlocal running
            try:
                try:
                    with lock:
                        running = not cancelled
                    return function() if running else None
                finally:
                    with lock:
                        running = False
                    time.sleep(0)  # a signal that was sent just now is raised here, and not later
            except KeyboardInterrupt:
                if not cancelled:
                    raise
                return None

        def interrupt() -> None:
            nonlocal cancelled
            with lock:
                cancelled = True
                if running:
                    signal.pthread_kill(self._thread.ident or 0, signal.SIGINT)
                    # Python misses a signal that comes just before a read begins.
                    asyncio.get_running_loop().call_later(0.1, interrupt)

        try:
            return await self.call(interruptible)
        finally:
            interrupt()
