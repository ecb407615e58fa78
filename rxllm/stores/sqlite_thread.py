"""The thread that does a SQLite file's work, for all the stores and event loops of a process.

It starts on demand. After a second with no work and no claims, it closes the file and ends.
"""

import asyncio
import atexit
import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from random import uniform
from threading import Lock, Thread
from time import monotonic, sleep
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from rxllm.protocol.store import store_failure
from rxllm.stores.background import answer
from rxllm.stores.sqlite_file import SqliteFile, is_busy

T = TypeVar("T")
_Job = tuple[Callable[[SqliteFile], Any], float, asyncio.Future[Any] | None]

_IDLE_SECONDS = 1.0


class SqliteThread:
    """Runs jobs in the order that they were given. Get it from `thread_for`."""

    def __init__(self, path: Path) -> None:
        self._file = SqliteFile(path)
        self._reset()

    def _reset(self) -> None:
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._is_running = False
        self._starting, self._working = Lock(), Lock()

    def run(self, job: Callable[[SqliteFile], T], timeout: float) -> asyncio.Future[T]:
        """Repeats `job` while another process has the file locked, for at most `timeout` seconds."""
        reply: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        with self._starting:
            if not self._is_running:
                Thread(target=self._serve, name="rxllm-sqlite", daemon=True).start()
                self._is_running = True
            self._jobs.put((job, monotonic() + timeout, reply))
        return reply

    def give_up(self, name: bytes, token: bytes) -> None:
        """Releases a claim soon. It takes no lock, so a finalizer may call it."""
        if token in self._file.tokens:  # then the thread is running
            self._jobs.put((lambda file: file.give_up(name, token), 0, None))

    def _serve(self) -> None:
        while True:
            try:
                self._do(*self._jobs.get(timeout=_IDLE_SECONDS))
            except Empty:
                if not self._file.tokens and self._retire():
                    return
            if self._file.unreleased:
                with self._working, suppress(sqlite3.Error, OSError):  # it is tried again in the next round
                    self._file.release_claims()

    def _retire(self) -> bool:
        with self._working:
            self._file.close()
        with self._starting:
            self._is_running = not self._jobs.empty()
            return not self._is_running

    def _do(
        self, job: Callable[[SqliteFile], Any], deadline: float, reply: asyncio.Future[Any] | None
    ) -> None:
        try:
            outcome = self._retry_while_locked(job, deadline)
        except (sqlite3.Error, OSError) as error:
            outcome = store_failure(f"Cannot use the SQLite file {self._file.path}: {self._explain(error)}.")
        except Exception as error:
            outcome = error
        if reply is not None:
            answer(reply, outcome)

    def _retry_while_locked(self, job: Callable[[SqliteFile], T], deadline: float) -> T:
        """SQLite's own busy timeout misses some locks, and would start anew for each job in the queue."""
        pause = 0.0005
        while True:
            try:
                with self._working:
                    self._file.notice_replacement()
                    return job(self._file)
            except sqlite3.OperationalError as error:
                if not is_busy(error) or monotonic() >= deadline:
                    raise
            sleep(uniform(0, pause))
            pause = min(pause * 2, 0.01)

    def _explain(self, error: Exception) -> str:
        if is_busy(error):
            return "another program kept it locked for longer than the store's timeout"
        if not os.path.isdir(self._file.path.parent):
            return "its folder does not exist"
        return str(error)


_threads: WeakValueDictionary[Path, SqliteThread] = WeakValueDictionary()
_registry_lock = Lock()
_paused: list[SqliteThread] = []


def thread_for(path: Path) -> SqliteThread:
    """The one thread of this process for a resolved path."""
    with _registry_lock:
        return _threads.setdefault(path, SqliteThread(path))


def _before_fork() -> None:
    """A connection that is open across a fork makes the child skip its file locks, and corrupt the file."""
    _registry_lock.acquire()
    _paused.extend(_threads.values())
    for thread in _paused:
        thread._working.acquire()
        thread._file.disconnect()


def _after_fork_in_parent() -> None:
    while _paused:
        _paused.pop()._working.release()
    _registry_lock.release()


def _after_fork_in_child() -> None:
    while _paused:
        thread = _paused.pop()
        thread._file.close(is_forked_copy=True)
        thread._reset()
    _registry_lock.release()


@atexit.register
def _close_all() -> None:
    for thread in list(_threads.values()):
        with thread._working:
            thread._file.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
    )
