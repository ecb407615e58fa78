"""Streams in Redis, for any number of workers.

A stream is one Redis Stream, and a write is one entry: its writer's token, its number, a lease and the data.
An entry's id is Redis's own time, so no worker's clock matters. A writer with nothing to say adds an empty
entry. Once the last entry's lease has run out, readers take the writer for dead and its writes are refused,
so all readers see the same ending. Sessions' logs are in `redis_logs.py`.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial
from os import urandom
from typing import TYPE_CHECKING, Any

from rxllm.protocol.errors import ErrorInfo, MisuseError, StreamError, missing_extra
from rxllm.protocol.limits import check_seconds
from rxllm.protocol.store import (
    UNKNOWN_STREAM,
    WRITER_GONE,
    LimitStore,
    SessionStore,
    StreamExistsError,
    Writer,
    id_to_bytes,
)
from rxllm.stores.redis_logs import RedisLogs

if TYPE_CHECKING:
    from rxllm.stores.redis_link import Link

_ENTRIES_PER_READ = 128
_FINISHED, _ABANDONED = -1, -2  # in place of a lease

_LAST_ENTRY = """
local last = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1]
local writer, number, lease, alive
if last then
  writer, number, lease = last[2][2], tonumber(last[2][4]), tonumber(last[2][6])
  local now = redis.call('TIME')
  alive = lease > 0 and now[1] * 1000 + now[2] / 1000 < tonumber(string.match(last[1], '%d+')) + lease
end
"""
# A write whose reply was lost is sent again, and then finds its own number there.
_WRITE = f"""{_LAST_ENTRY}
if writer == ARGV[1] and number == tonumber(ARGV[2]) then return 1 end
local in_turn = writer == ARGV[1] and number == ARGV[2] - 1 and alive
if not (in_turn or (not last and ARGV[2] == '0')) then return 0 end
redis.call('XADD', KEYS[1], '*', 'writer', ARGV[1], 'number', ARGV[2], 'lease', ARGV[3], 'data', ARGV[4])
redis.call('PEXPIRE', KEYS[1], ARGV[5])
redis.call('PUBLISH', KEYS[1], '')
return 1
"""
_READ = f"""{_LAST_ENTRY}
if not last then return {{}} end
return {{writer, lease, alive and 1 or 0, redis.call('XRANGE', KEYS[1], ARGV[1], '+', 'COUNT', ARGV[2])}}
"""
_SWAP = """
local value = redis.call('GET', KEYS[1]) or ''
if value == ARGV[1] and value ~= ARGV[2] then
  value = ARGV[2]
  redis.call('SET', KEYS[1], value)
end
return {value, redis.call('TIME')}
"""

_LOST = ErrorInfo("network", "Redis no longer takes this stream: its lease ran out, or its key was removed.")


class RedisStore(SessionStore, LimitStore):
    """Keeps published streams, sessions and limits in Redis 6.2 or later, for workers on many machines.

    Each event loop uses two connections, however many streams it carries. Sessions and limits share two more.
    A write survives the death of its worker. To survive that of Redis, or a power loss, it needs Redis's
    `appendonly yes` and `appendfsync always`.

    Args:
        url: Begins with `redis://`, `rediss://` or `unix://`. Nothing connects until the store is used.
        expiry: Seconds that a published stream is kept after it ends. Sessions do not expire.
        lease: Seconds of silence after which a writer is taken for dead, and so is Redis itself.
        prefix: Begins the name of every key.
        **options: Passed to `redis.asyncio.from_url`.

    Example:
        ```python
        from rxllm import RedisStore

        store = RedisStore("redis://localhost", prefix="shop:")
        ```
    """

    def __init__(
        self, url: str, *, expiry: float = 600, lease: float = 15, prefix: str = "rxllm:", **options: Any
    ) -> None:
        try:
            import redis.asyncio
        except ImportError:
            raise missing_extra("RedisStore", "redis") from None
        check_seconds(expiry=expiry, lease=lease)
        if not url.startswith(("redis://", "rediss://", "unix://")):
            raise MisuseError("A Redis URL begins with redis://, rediss:// or unix://.")
        self.expiry, self.lease, self._prefix = expiry, lease, id_to_bytes(prefix)
        self._connect = partial(redis.asyncio.Redis.from_url, url, **options | {"decode_responses": False})
        self._links: dict[asyncio.AbstractEventLoop, Link] = {}
        self._logs = RedisLogs(self._link, self._prefix + b":", lease)
        self._address = url, options.get("db"), prefix

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RedisStore) and other._address == self._address

    def __hash__(self) -> int:
        return hash(self._address)

    async def create(self, id: str) -> Writer:
        writer = _Writer(self._link(), self._stream_key(id), self.lease, self.expiry)
        if not await writer.add(b""):
            raise StreamExistsError(id)
        return writer

    async def follow(self, id: str) -> AsyncGenerator[bytes, None]:
        link, key = self._link(), self._stream_key(id)
        start, first_writer = b"-", None
        changed = asyncio.Event()
        with link.watching(key, changed):
            while True:
                changed.clear()
                reply = await link.run(
                    _READ, [key], start, _ENTRIES_PER_READ, patient=first_writer is not None
                )
                if not reply or first_writer not in (None, reply[0]):  # expired, and perhaps used again
                    raise StreamError(UNKNOWN_STREAM)
                first_writer, lease, alive, entries = reply
                if entries:
                    start = b"(" + entries[-1][0]
                if data := b"".join([fields[-1] for _, fields in entries]):
                    yield data
                if len(entries) == _ENTRIES_PER_READ:
                    continue
                if lease == _FINISHED:
                    return
                if not alive:
                    raise StreamError(WRITER_GONE)
                yield b""
                with suppress(TimeoutError):  # a dead writer announces nothing
                    async with asyncio.timeout(min(self.lease, lease / 1000) / 3):
                        await changed.wait()

    async def hold(self, id: str) -> Writer:
        return await self._logs.hold(id)

    async def read(self, id: str) -> list[bytes]:
        return await self._logs.read(id)

    async def ids(self) -> list[str]:
        return await self._logs.ids()

    async def delete(self, id: str) -> None:
        await self._logs.delete(id)

    async def swap(self, key: str, expected: bytes, new: bytes) -> tuple[bytes, float]:
        cell = self._prefix + b":limit:" + id_to_bytes(key)
        value, (seconds, microseconds) = await self._link().run(_SWAP, [cell], expected, new, patient=False)
        return value, int(seconds) + int(microseconds) / 1e6

    def _stream_key(self, id: str) -> bytes:
        """Keys of logs and limits have one colon after the prefix. Doubling an id's own avoids a clash."""
        return self._prefix + (b":" if id.startswith(":") else b"") + id_to_bytes(id)

    def _link(self) -> "Link":
        from rxllm.stores.redis_link import Link

        loop = asyncio.get_running_loop()
        link = self._links.get(loop)
        if link is None or link.closed:
            self._links[loop] = link = Link(self._connect(), self.lease)
            link.task.add_done_callback(partial(self._forget, loop, link))
        return link

    def _forget(self, loop: asyncio.AbstractEventLoop, link: "Link", _: object) -> None:
        if self._links.get(loop) is link:
            del self._links[loop]


class _Writer:
    def __init__(self, link: "Link", key: bytes, lease: float, expiry: float) -> None:
        self.keep_alive = lease / 3
        self._link, self._key = link, key
        self._lease, self._expiry = max(int(lease * 1000), 1), max(int(expiry * 1000), 1)
        self._token = urandom(8).hex()
        self._number = -1

    async def write(self, data: bytes) -> None:
        if not await self.add(data):
            raise StreamError(_LOST)

    async def close(self, finished: bool) -> None:
        if not await self.add(b"", _FINISHED if finished else _ABANDONED):
            raise StreamError(_LOST)

    async def add(self, data: bytes, ending: int | None = None) -> bool:
        if self._link.closed:  # it was idle for a whole lease
            return False
        self._number += 1
        keep_for = self._expiry + (0 if ending else self._lease)
        entry = self._token, self._number, ending or self._lease, data, keep_for
        return bool(await self._link.run(_WRITE, [self._key], *entry, patient=self._number > 0))
