"""Streams and logs in this process's memory."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable
from functools import partial
from threading import Lock
from time import monotonic, time
from weakref import WeakValueDictionary

from rxllm.protocol.errors import StreamError
from rxllm.protocol.limits import check_seconds
from rxllm.protocol.store import (
    HOLD_LOST,
    UNKNOWN_STREAM,
    WRITER_GONE,
    LimitStore,
    SessionBusyError,
    SessionStore,
    StreamExistsError,
    Writer,
)
from rxllm.runtime.loops import call_on

_WRITES_PER_READ = 128


class MemoryStore(SessionStore, LimitStore):
    """Keeps published streams, sessions and limits in one process, for any of its threads.

    Args:
        expiry: Seconds that a published stream is kept after it ends. Sessions do not expire.

    Example:
        ```python
        from rxllm import MemoryStore, sinks, sources

        store = MemoryStore()
        publication = await sources.chat(sources.fake("Hello."), "Hi").pipe(sinks.publish(store))
        message = await sources.from_store(store, publication.id).pipe(sinks.final_message())
        ```
    """

    def __init__(self, *, expiry: float = 600) -> None:
        check_seconds(expiry=expiry)
        self._expiry = expiry
        self._streams: dict[str, _Stream] = {}
        self._logs: dict[str, list[bytes]] = {}
        self._holds: WeakValueDictionary[str, _Hold] = WeakValueDictionary()
        self._cells: dict[str, bytes] = {}
        self._ended: deque[tuple[float, str]] = deque()
        self._lock = Lock()

    async def create(self, id: str) -> Writer:
        self._forget_expired()
        log = _Stream(lambda: self._ended.append((monotonic() + self._expiry, id)))
        if self._streams.setdefault(id, log) is not log:
            raise StreamExistsError(id)
        return log

    async def follow(self, id: str) -> AsyncGenerator[bytes, None]:
        self._forget_expired()
        if (log := self._streams.get(id)) is None:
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

    async def hold(self, id: str) -> Writer:
        with self._lock:
            if id in self._holds:
                raise SessionBusyError(id)
            hold = self._holds[id] = _Hold(self, id)
        return hold

    async def read(self, id: str) -> list[bytes]:
        return list(self._logs.get(id, ()))

    async def ids(self) -> list[str]:
        with self._lock:
            return sorted(self._logs)

    async def delete(self, id: str) -> None:
        with self._lock:
            if id in self._holds:
                raise SessionBusyError(id)
            self._logs.pop(id, None)

    async def swap(self, key: str, expected: bytes, new: bytes) -> tuple[bytes, float]:
        with self._lock:
            if self._cells.get(key, b"") == expected:
                self._cells[key] = new
            return self._cells.get(key, b""), time()

    def _forget_expired(self) -> None:
        with self._lock:
            while self._ended and self._ended[0][0] <= monotonic():
                del self._streams[self._ended.popleft()[1]]


class _Hold:
    keep_alive = None

    def __init__(self, store: MemoryStore, id: str) -> None:
        self._store, self._id = store, id

    async def write(self, data: bytes) -> None:
        with self._store._lock:
            if self._store._holds.get(self._id) is not self:
                raise StreamError(HOLD_LOST)
            if data:
                self._store._logs.setdefault(self._id, []).append(data)

    async def close(self, finished: bool) -> None:
        with self._store._lock:
            if self._store._holds.get(self._id) is self:
                del self._store._holds[self._id]


class _Stream:
    keep_alive = None  # its readers are in the same process, so none can outlive it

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
