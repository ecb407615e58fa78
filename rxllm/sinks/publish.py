"""Writes a stream to a store, in the background, for `sources.from_store` to read."""

import asyncio
from collections.abc import Iterable
from contextlib import aclosing, suppress
from os import urandom

from reactivex import Observable, throw
from reactivex.subject import ReplaySubject

from rxllm.operators.cancel import cancel_on
from rxllm.protocol.errors import ErrorInfo, MisuseError, StreamError
from rxllm.protocol.events import Event, StepEnd
from rxllm.protocol.store import WRITER_GONE, Store, Writer
from rxllm.runtime.log import logger
from rxllm.runtime.loops import in_background
from rxllm.runtime.naming import named
from rxllm.runtime.promise import Promise
from rxllm.runtime.stage import Producer
from rxllm.runtime.stream import Operator, Stream
from rxllm.web.kept_alive import KeptAlive
from rxllm.web.privacy import Private, revealed
from rxllm.web.relay import Relay, batches_of
from rxllm.web.turn import Turn


class Publication:
    """A stream that is being stored. Await `ended` for its last `step.end`, private data included.

    Args:
        id: Its id in the store.

    Example:
        ```python
        from rxllm import MemoryStore, sinks, sources

        publication = await sources.chat(sources.fake("Noon."), "Tide?").pipe(sinks.publish(MemoryStore()))
        assert (await publication.ended).status == "completed"
        ```
    """

    def __init__(self, id: str) -> None:
        self.id = id
        self.ended: Promise[StepEnd] = Promise()
        self._cancelled: ReplaySubject[None] = ReplaySubject(1)

    def cancel(self) -> None:
        """Stops the stream. Readers see the step end as `cancelled`. Any thread may call this."""
        self._cancelled.on_next(None)

    def __repr__(self) -> str:
        return f"Publication({self.id!r})"


@named
def publish(
    store: Store, id: str | None = None, *, reveal: Private | Iterable[Private] = (), turn: Turn | None = None
) -> Operator[Event, Publication]:
    """Starts writing the stream to `store`, and gives a `Publication` as soon as it can be read.

    The writing goes on whether or not anybody reads.

    Args:
        store: A `MemoryStore`, `SqliteStore` or `RedisStore`.
        id: The stream's id. The default cannot be guessed. One that is taken raises `StreamExistsError`,
            before any request is sent.
        reveal: As in `serve`. What is not revealed is not stored.
        turn: The request that the stream answers. Every reader then gets its message id and its approvals.
            For a turn that was refused, nothing runs, and the stream is only that failure.

    Example:
        ```python
        from rxllm import MemoryStore, sinks, sources

        store = MemoryStore()
        publication = await sources.chat(sources.fake("Noon."), "Tide?").pipe(sinks.publish(store))
        assert (await sources.from_store(store, publication.id).pipe(sinks.final_message())).text == "Noon."
        ```
    """
    if not hasattr(store, "create"):
        raise MisuseError(f"publish takes a store, such as MemoryStore(), not a {type(store).__name__}.")
    if id is not None and not (isinstance(id, str) and id):
        raise MisuseError(f"A stream's id is a string that is not empty, not {id!r}.")
    shown = revealed(reveal)
    return lambda source: Stream(lambda: _Publishing(source, store, id or urandom(16).hex(), shown, turn))


class _Publishing(Producer[Publication]):
    def __init__(
        self, events: Observable[Event], store: Store, id: str, reveal: frozenset[Private], turn: Turn | None
    ) -> None:
        from rxllm.web.encoder import LogEncoder
        from rxllm.web.outgoing import Outgoing

        self._store, self._publication = store, Publication(id)
        outgoing = Outgoing(LogEncoder(), reveal, turn._sealer() if turn else None)
        if turn:
            outgoing.feed(turn._opening)
            events = throw(StreamError(turn.error)) if turn.error else events
        self._relay = Relay(batches_of(cancel_on(self._publication._cancelled)(events)), outgoing)

    async def produce(self) -> None:
        writer = await self._store.create(self._publication.id)
        in_background(self._write(writer))
        self.emit(self._publication)

    async def _write(self, writer: Writer) -> None:
        store = KeptAlive(writer.write, writer.keep_alive)
        failure: ErrorInfo | None = WRITER_GONE
        try:
            await store.during(self._copy(store))
            await writer.close(finished=True)
            failure = None
        except asyncio.CancelledError:  # the process is shutting down
            with suppress(StreamError, TimeoutError):
                async with asyncio.timeout(1):
                    await writer.close(finished=False)
            raise
        except StreamError as error:
            failure = error.error
        except Exception:
            logger.exception("A store raised, and its stream was stopped.")
        finally:
            if failure:
                self._relay.failure = failure
                self._relay.ending()
            self._publication.ended.settle(self._relay.outcome)

    async def _copy(self, store: KeptAlive) -> None:
        async with aclosing(self._relay.payloads()) as batches:
            async for lines in batches:
                if lines:
                    await store.write(b"\n".join(lines) + b"\n")
        if lines := self._relay.ending():
            await store.write(b"\n".join(lines) + b"\n")
