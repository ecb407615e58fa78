"""Threads for short blocking calls: files, name look-ups and imports.

The standard pool refuses work once the main thread has ended, although other threads may run on for hours.
"""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_MOST_THREADS = 32
_IDLE_SECONDS = 10


class DaemonThreads(ThreadPoolExecutor):
    """A pool that works until the process exits. It has this base because an event loop accepts no other."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Starts afresh, as after a fork, which no thread survives."""
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._counting = threading.Lock()
        self._running = self._unfinished = 0  # threads, and jobs

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Calls `fn` on a thread that is free, or on a new one."""
        future: Future[T] = Future()
        with self._counting:
            if self._running <= min(self._unfinished, _MOST_THREADS - 1):
                threading.Thread(target=self._work, name="rxllm-blocking", daemon=True).start()
                self._running += 1
            self._unfinished += 1
        self._jobs.put(partial(_settle, future, partial(fn, *args, **kwargs)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Does nothing: loops share the pool, and an idle thread ends by itself."""

    def _work(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=_IDLE_SECONDS)()
            except Empty:
                with self._counting:
                    if self._running > self._unfinished:
                        self._running -= 1
                        return
            else:
                with self._counting:
                    self._unfinished -= 1


def _settle(future: Future[T], function: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)


blocking_calls = DaemonThreads()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=blocking_calls.reset)


def in_thread(function: Callable[[], T]) -> asyncio.Future[T]:
    """Starts `function` on a thread, for the running loop to await."""
    return asyncio.get_running_loop().run_in_executor(blocking_calls, function)
