"""Event loops on background threads, and ways to call into a loop.

A thread that blocks in `.run()` or `for` has a loop to itself, so that its callbacks hold up nobody else.
When the thread ends, its loop goes to the next thread that needs one, with its connections still open.
"""

import asyncio
import atexit
import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import closing, suppress
from typing import Any, TypeVar

from rxllm.runtime.threads import blocking_calls

T = TypeVar("T")

_MOST_SPARE_LOOPS = 8


class _Background(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="rxllm-loop", daemon=True)
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(blocking_calls)
        self.serves_main_thread = False
        self._closing = asyncio.Event()
        _threads.add(self)
        self.start()

    def run(self) -> None:
        # Not `asyncio.run`: it starts a thread to shut the executor down, which Python 3.12 refuses at exit.
        with closing(self.loop):
            try:
                self.loop.run_until_complete(self._closing.wait())
            finally:
                self.loop.run_until_complete(_shut_down())
        _threads.discard(self)

    def close(self) -> None:
        call_soon(self.loop, self._closing.set)

    def close_when_idle(self) -> None:
        """A published or shared stream may outlive the thread that started it."""
        if len(asyncio.all_tasks(self.loop)) > 1:
            self.loop.call_later(1, self.close_when_idle)
        else:
            self.close()


async def _shut_down() -> None:
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks)
    await asyncio.get_running_loop().shutdown_asyncgens()


class _Lease:
    """Kept in a thread-local, so that it is dropped when its thread ends."""

    def __init__(self) -> None:
        try:
            self.thread = _spare.pop()
        except IndexError:
            self.thread = _Background()
        self.thread.serves_main_thread = threading.current_thread() is threading.main_thread()
        weakref.finalize(self, _give_back, self.thread).atexit = False


_threads: set[_Background] = set()
_spare: list[_Background] = []
_shared: dict[str, _Background] = {}
_local = threading.local()


def own_loop() -> asyncio.AbstractEventLoop:
    """The calling thread's background loop."""
    lease: _Lease | None = getattr(_local, "lease", None)
    if lease is None or not lease.thread.is_alive():
        lease = _local.lease = _Lease()
    return lease.thread.loop


def shared_loop(purpose: str = "subscribe") -> asyncio.AbstractEventLoop:
    """One loop for the whole process, for work that no thread waits for."""
    if purpose not in _shared and _shared.setdefault(purpose, made := _Background()) is not made:
        made.close()
    return _shared[purpose].loop


def lasting_loop() -> asyncio.AbstractEventLoop:
    """The running loop, or a shared one in place of a background loop that may be closed or change hands."""
    thread = threading.current_thread()
    is_lent = isinstance(thread, _Background) and not thread.serves_main_thread
    return shared_loop("clients") if is_lent else asyncio.get_running_loop()


def _give_back(thread: _Background) -> None:
    if len(_spare) < _MOST_SPARE_LOOPS and thread.is_alive():
        _spare.append(thread)
    else:
        call_soon(thread.loop, thread.close_when_idle)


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


def run_on(loop: asyncio.AbstractEventLoop, work: Awaitable[T]) -> Awaitable[T]:
    async def awaiting() -> T:
        return await work

    return (
        work
        if running_loop() is loop
        else asyncio.wrap_future(asyncio.run_coroutine_threadsafe(awaiting(), loop))
    )


def resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


def _close_all() -> None:
    for thread in tuple(_threads):
        thread.close()
        thread.join(2)


def _forget_after_fork() -> None:
    for known in (_threads, _spare, _shared):
        known.clear()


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
