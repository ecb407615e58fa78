"""Sessions' logs in Redis.

A log is a list, and a set has the ids of all logs. A hold is a key that names its writer and expires unless
it is renewed. The writer also subscribes to a channel of its own name. When its process dies, Redis drops
that subscription, so the next writer need not wait for the key to expire.

All of this runs on one background loop, so a hold lasts even while its caller's loop is blocked or gone.
"""

import asyncio
import weakref
from collections.abc import Callable
from contextlib import suppress
from os import urandom
from time import monotonic
from typing import TYPE_CHECKING, Any

from rxllm.protocol.errors import StreamError
from rxllm.protocol.store import (
    HOLD_LOST,
    SessionBusyError,
    Writer,
    id_to_bytes,
    ids_from_bytes,
    store_failure,
)
from rxllm.runtime.loops import call_soon, in_background
from rxllm.stores.background import in_store_loop, store_loop

if TYPE_CHECKING:
    from rxllm.stores.redis_link import Link

# Each script gets three keys: the hold, the log and the set of ids. Each is safe to repeat.
_UNLESS_HELD_BY_ANOTHER = """
local writer = redis.call('HGET', KEYS[1], 'writer')
if writer and writer ~= ARGV[1] and redis.call('PUBSUB', 'NUMSUB', writer)[2] > 0 then return 0 end
"""
_IF_MINE = "if redis.call('HGET', KEYS[1], 'writer') ~= ARGV[1] then return 0 end "
_TAKE = f"""{_UNLESS_HELD_BY_ANOTHER}
redis.call('HSET', KEYS[1], 'writer', ARGV[1], 'writes', 0)
return redis.call('PEXPIRE', KEYS[1], ARGV[2])
"""
_RENEW = f"{_IF_MINE} return redis.call('PEXPIRE', KEYS[1], ARGV[2])"
_RELEASE = f"{_IF_MINE} return redis.call('DEL', KEYS[1])"
# Writes are numbered: one that is sent twice is stored once, and one that would leave a gap is refused.
_APPEND = f"""{_IF_MINE}
local ahead = ARGV[2] - redis.call('HGET', KEYS[1], 'writes')
if ahead ~= 1 then return ahead == 0 and 1 or 0 end
if redis.call('RPUSH', KEYS[2], ARGV[3]) == 1 then redis.call('SADD', KEYS[3], ARGV[4]) end
redis.call('HSET', KEYS[1], 'writes', ARGV[2])
return 1
"""
_DELETE = f"""{_UNLESS_HELD_BY_ANOTHER}
redis.call('DEL', KEYS[1], KEYS[2])
redis.call('SREM', KEYS[3], ARGV[2])
return 1
"""
_READ = "return redis.call('LRANGE', KEYS[2], 0, -1)"
_IDS = "return redis.call('SMEMBERS', KEYS[3])"


class RedisLogs:
    """The `SessionStore` half of `RedisStore`. `link` gives the running loop's connections."""

    def __init__(self, link: Callable[[], "Link"], prefix: bytes, lease: float) -> None:
        self.link, self.prefix, self.lease = link, prefix, lease

    async def hold(self, id: str) -> Writer:
        return await in_store_loop(_Hold(self, id).take())

    async def read(self, id: str) -> list[bytes]:
        return list(await in_store_loop(self.run(_READ, id)))

    async def ids(self) -> list[str]:
        return ids_from_bytes(await in_store_loop(self.run(_IDS, "")))

    async def delete(self, id: str) -> None:
        if not await in_store_loop(self.run(_DELETE, id, "", id_to_bytes(id))):
            raise SessionBusyError(id)

    async def run(self, script: str, id: str, *arguments: Any, patient: bool = False) -> Any:
        name = id_to_bytes(id)
        keys = self.prefix + b"hold:" + name, self.prefix + b"log:" + name, self.prefix + b"logs"
        return await self.link().run(script, keys, *arguments, patient=patient)


class _Hold:
    """Its methods run on the store loop."""

    def __init__(self, logs: RedisLogs, id: str) -> None:
        self._logs, self._id = logs, id
        self._name = logs.prefix + b"writer:" + urandom(12).hex().encode()
        self._lease_ms = max(int(logs.lease * 1000), 1)
        self._writes = 0
        self._may_write = False
        self._keeper: asyncio.Task[None] | None = None

    async def take(self) -> Writer:
        subscribed = asyncio.Event()
        self._keeper = in_background(self._keep(subscribed))
        try:
            await self._wait_for(subscribed)
            if not await self._run(_TAKE, self._lease_ms):
                raise SessionBusyError(self._id)
            self._may_write = True
            return _Writer(self)
        except BaseException:
            self.drop()
            raise

    async def append(self, data: bytes) -> None:
        if not self._may_write:
            raise StreamError(HOLD_LOST)
        if data:
            self._writes += 1
            try:
                if not await self._run(_APPEND, self._writes, data, id_to_bytes(self._id), patient=True):
                    raise StreamError(HOLD_LOST)
            except StreamError:
                self._may_write = False
                raise

    async def release(self) -> None:
        try:
            if self._keeper:
                with suppress(StreamError):  # ending the subscription releases it too, a moment later
                    await self._run(_RELEASE)
        finally:
            self.drop()

    def drop(self) -> None:
        keeper, self._keeper, self._may_write = self._keeper, None, False
        if keeper:
            keeper.cancel()

    async def _keep(self, subscribed: asyncio.Event) -> None:
        with self._logs.link().watching(self._name, subscribed):
            while True:
                await asyncio.sleep(self._logs.lease / 3)
                with suppress(StreamError):  # the next write reports it
                    await self._run(_RENEW, self._lease_ms, patient=True)

    async def _wait_for(self, subscribed: asyncio.Event) -> None:
        deadline = monotonic() + self._logs.lease
        while monotonic() < deadline:
            with suppress(TimeoutError):
                async with asyncio.timeout(0.1):
                    await subscribed.wait()
                return
            await self._run("return 1")  # raises with the cause, if Redis is out of reach
        raise store_failure("Redis did not confirm a subscription. Sessions need pub/sub to be allowed.")

    async def _run(self, script: str, *arguments: Any, patient: bool = False) -> Any:
        return await self._logs.run(script, self._id, self._name, *arguments, patient=patient)


class _Writer:
    """The caller's handle. The background loop does not refer to it, so it can be garbage collected."""

    keep_alive = None

    def __init__(self, hold: _Hold) -> None:
        self._hold = hold
        weakref.finalize(self, call_soon, store_loop(), hold.drop).atexit = False

    async def write(self, data: bytes) -> None:
        await in_store_loop(self._hold.append(data))

    async def close(self, finished: bool) -> None:
        await in_store_loop(self._hold.release())
