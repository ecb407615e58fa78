"""Streams in this process's memory."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable
from functools import partial
from threading import Lock
from time import monotonic

from rxllm.protocol.errors import StreamError
from rxllm.protocol.limits import check_seconds
from rxllm.protocol.store import UNKNOWN_STREAM, WRITER_GONE, StreamExistsError, Writer
from rxllm.runtime.loops import call_on

_WRITES_PER_READ = 128


class MemoryStore:
    """For one worker, on any of its threads. A stream is kept for `expiry` seconds after it ends."""

    def __init__(self, *, expiry: float = 600) -> None:
        check_seconds(expiry=expiry)
        self._expiry = expiry
        self._logs: dict[str, _Log] = {}
        self._ended: deque[tuple[float, str]] = deque()
        self._lock = Lock()

    async def create(self, id: str) -> Writer:
        self._forget_expired()
        log = _Log(lambda: self._ended.append((monotonic() + self._expiry, id)))
        if self._logs.setdefault(id, log) is not log:
            raise StreamExistsError(id)
        return log

    async def follow(self, id: str) -> AsyncGenerator[bytes, None]:
        self._forget_expired()
        if (log := self._logs.get(id)) is None:
            raise StreamError(UNKNOWN_STREAM)
        changed, position = asyncio.Event(), 0
        wake = partial(call_on, asyncio.get_running_loop(), changed.set)
        log.readers.add(wake)
        try:
            while True:
                changed.clear()
                finished = log.finished  # read first: another thread may write and close in between
                if writes := log.writes[position : position + _WRITES_PER_READ]:
                    position += len(writes)
                    yield b"".join(writes)
                elif finished:
                    return
                elif finished is False:
                    raise StreamError(WRITER_GONE)
                else:
                    yield b""
                    await changed.wait()
        finally:
            log.readers.discard(wake)

    def _forget_expired(self) -> None:
        with self._lock:
            while self._ended and self._ended[0][0] <= monotonic():
                del self._logs[self._ended.popleft()[1]]


class _Log:
    keep_alive = None  # a writer cannot die without its readers

    def __init__(self, on_close: Callable[[], None]) -> None:
        self.writes: list[bytes] = []
        self.finished: bool | None = None  # None while it is open
        self.readers: set[Callable[[], None]] = set()
        self._on_close = on_close

    async def write(self, data: bytes) -> None:
        if data:
            self.writes.append(data)
            self._wake()

    async def close(self, finished: bool) -> None:
        if self.finished is None:
            self.finished = finished
            self._on_close()
            self._wake()

    def _wake(self) -> None:
        for wake in tuple(self.readers):
            wake()
