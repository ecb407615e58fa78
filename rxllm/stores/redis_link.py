"""One event loop's two connections to Redis, which all of its streams share.

Scripts go down the first in a pipeline: all that were asked for while the last round trip was under way.
The second is told which keys have changed. A blocking XREAD would take a connection for each reader.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any

from redis.asyncio import Redis
from redis.asyncio.client import PubSub
from redis.exceptions import AuthenticationError, RedisError, ResponseError

from rxllm.protocol.store import store_failure
from rxllm.runtime.loops import first_to_end, in_background

_PAUSE_SECONDS = 0.1


class Link:
    """The two connections. They close after `patience` seconds without use, or when their loop ends."""

    def __init__(self, client: Redis, patience: float) -> None:
        self._client, self._patience = client, patience
        self._queue: list[tuple[tuple[Any, ...], asyncio.Future[Any]]] = []
        self._queued = asyncio.Event()
        self._watchers: dict[bytes, set[asyncio.Event]] = {}
        self._changed_keys: set[bytes] = set()  # those that have gained a first watcher, or lost the last
        self._keys_changed = asyncio.Event()
        self._callers, self._last_used = 0, monotonic()
        self.closed = False
        self.task = in_background(self._live())

    async def run(self, script: str, keys: Sequence[bytes], *arguments: Any, patient: bool) -> Any:
        """Runs a script that is safe to repeat. If `patient`, it is retried through a short outage."""
        deadline = monotonic() + (self._patience if patient else _PAUSE_SECONDS)
        while not (self.closed or self.task.cancelling()):
            outcome = await self._ask("EVAL", script, len(keys), *keys, *arguments)
            if not isinstance(outcome, Exception):
                return outcome
            if isinstance(outcome, ResponseError | AuthenticationError) or monotonic() >= deadline:
                raise store_failure(f"Redis failed: {type(outcome).__name__}: {outcome}")
            await asyncio.sleep(_PAUSE_SECONDS)
        raise store_failure("The connection to Redis has been closed.")

    @contextmanager
    def watching(self, channel: bytes, changed: asyncio.Event) -> Iterator[None]:
        """Sets `changed` once subscribed, and at each message. An outage can lose one, so also poll."""
        watchers = self._watchers.setdefault(channel, set())
        if not watchers:
            self._note(channel)
        watchers.add(changed)
        try:
            yield
        finally:
            watchers.discard(changed)
            if not watchers:
                del self._watchers[channel]
                self._note(channel)

    async def _ask(self, *command: Any) -> Any:
        reply = asyncio.get_running_loop().create_future()
        self._queue.append((command, reply))
        self._queued.set()
        self._callers += 1
        try:
            return await reply
        finally:
            self._callers, self._last_used = self._callers - 1, monotonic()

    def _note(self, channel: bytes) -> None:
        self._changed_keys.add(channel)
        self._keys_changed.set()

    async def _live(self) -> None:
        try:
            await first_to_end(self._send_scripts(), self._watch_keys(), self._until_idle())
        finally:
            self.closed = True
            await self._client.aclose()

    async def _until_idle(self) -> None:
        while self._callers or self._watchers or monotonic() < self._last_used + self._patience:
            await asyncio.sleep(self._patience)
        self.closed = True

    async def _send_scripts(self) -> None:
        while not _cancelled():
            await self._queued.wait()
            self._queued.clear()
            batch, self._queue = self._queue, []
            pipeline = self._client.pipeline(transaction=False)
            for command, _ in batch:
                pipeline.execute_command(*command)
            try:
                async with asyncio.timeout(self._patience):
                    outcomes = await pipeline.execute(raise_on_error=False)
            except Exception as error:  # each caller reports it
                outcomes = [error] * len(batch)
            for (_, reply), outcome in zip(batch, outcomes, strict=True):
                if not reply.done():
                    reply.set_result(outcome)

    async def _watch_keys(self) -> None:
        while not _cancelled():
            while not self._watchers:
                self._changed_keys.clear()
                self._keys_changed.clear()
                await self._keys_changed.wait()
            with suppress(RedisError, OSError):
                async with self._client.pubsub() as subscriber:
                    await subscriber.connect()  # type: ignore[no-untyped-call]
                    for channel in self._watchers:
                        self._note(channel)
                    if not _cancelled():
                        await first_to_end(self._subscribe(subscriber), self._listen(subscriber))
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _subscribe(self, subscriber: PubSub) -> None:
        while not _cancelled():
            await self._keys_changed.wait()
            self._keys_changed.clear()
            changed, self._changed_keys = self._changed_keys, set()
            watched = {channel for channel in changed if channel in self._watchers}
            if watched:
                await subscriber.subscribe(*watched)
            if unwatched := changed - watched:
                await subscriber.unsubscribe(*unwatched)

    async def _listen(self, subscriber: PubSub) -> None:
        while not _cancelled():
            # A confirmed subscription wakes its readers too: a write may have come just before it.
            if message := await subscriber.get_message(timeout=1):
                for changed in self._watchers.get(message["channel"], ()):
                    changed.set()


def _cancelled() -> bool:
    """redis-py writes under `wait_for`, which on Python 3.11 can swallow a cancellation."""
    task = asyncio.current_task()
    return bool(task and task.cancelling())
