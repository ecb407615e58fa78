"""The background loop, on which streams run for callers that block or have no loop."""

import asyncio
import atexit
import os
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any


class _Background(threading.Thread):
    def __init__(self, depth: int) -> None:
        super().__init__(name=f"rxllm-loop-{depth}", daemon=True)
        self.depth = depth
        self.loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self.start()

    def run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(self._closing.wait())

    def close(self) -> None:
        self.loop.call_soon_threadsafe(self._closing.set)
        self.join(2)


_lock = threading.Lock()
_threads: list[_Background] = []


def background_loop() -> asyncio.AbstractEventLoop:
    """One loop serves all callers. A callback that blocks on that very loop gets another, not a deadlock."""
    thread = threading.current_thread()
    depth = thread.depth + 1 if isinstance(thread, _Background) else 0
    with _lock:
        while len(_threads) <= depth:
            _threads.append(_Background(len(_threads)))
        return _threads[depth].loop


def running_loop() -> asyncio.AbstractEventLoop | None:
    return asyncio._get_running_loop()


def on_background_loop() -> bool:
    return isinstance(threading.current_thread(), _Background)


def call_soon(loop: asyncio.AbstractEventLoop, action: Callable[[], object]) -> None:
    """From any thread. If the loop has closed, so has whatever the action was for."""
    with suppress(RuntimeError):
        (loop.call_soon if running_loop() is loop else loop.call_soon_threadsafe)(action)


def call_on(loop: asyncio.AbstractEventLoop, action: Callable[[], object]) -> None:
    """As `call_soon`, but at once if this is the loop's thread."""
    if running_loop() is loop:
        action()
    else:
        call_soon(loop, action)


def resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


def _close_all() -> None:
    while _threads:
        _threads.pop().close()


def _forget_after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _threads.clear()


atexit.register(_close_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)

_background: set[asyncio.Task[None]] = set()  # a loop keeps only weak references to its tasks


def in_background(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    task = asyncio.create_task(work)
    _background.add(task)
    task.add_done_callback(_background.discard)
    return task


async def first_to_end(*works: Coroutine[Any, Any, None]) -> None:
    """Runs them together until one returns or raises. The others are cancelled, and waited for."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
