"""A conversation that outlives its process. docs/sessions.md describes the format, which must open for ever.

The log is a header and then one event a line. `RunState` folds it, as it folds a live run.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress

import msgspec

from rxllm.catalog.pricing import price_bill
from rxllm.protocol.errors import MisuseError, StreamError
from rxllm.protocol.events import Event, LoopEnd, StepEnd, StepStart, UserInput, event_from_json
from rxllm.protocol.json import dumps
from rxllm.protocol.messages import Message
from rxllm.protocol.parts import ToolCall
from rxllm.protocol.run_state import REWOUND, RunState, awaiting_decision
from rxllm.protocol.store import SessionStore
from rxllm.protocol.transcript import Transcript
from rxllm.protocol.usage import Cost
from rxllm.runtime.journal import Journal
from rxllm.runtime.prices import load_prices

FORMAT = "rxllm.session"
VERSION = 1


class _Header(msgspec.Struct):
    format: str
    version: int


class Session:
    """A conversation in a store, for `pipelines.loop(session=...)`. It exists from its first message on.

    Args:
        store: A `SqliteStore`, `RedisStore` or `MemoryStore`.
        id: Its name in that store.

    Example:
        ```python
        from rxllm import Session, SqliteStore, pipelines, sources

        session = Session(SqliteStore("chats.db"), "chat-7")
        await pipelines.loop(sources.fake("At noon."), "When is high tide?", session=session)
        assert (await session.transcript())[-1].text == "At noon."
        ```
    """

    def __init__(self, store: SessionStore, id: str) -> None:
        if not hasattr(store, "hold"):
            raise MisuseError(f"A session lives in a store, such as SqliteStore(path), not in {store!r}.")
        if not (isinstance(id, str) and id):
            raise MisuseError(f"A session's id is a string that is not empty, not {id!r}.")
        self.store, self.id = store, id

    def __repr__(self) -> str:
        return f"Session({self.id!r})"

    @classmethod
    async def all(cls, store: SessionStore) -> "list[Session]":
        """Returns the sessions of a store, in the order of their ids.

        Args:
            store: The store.
        """
        return [cls(store, id) for id in sorted(await store.ids())]

    async def transcript(self, *, compacted: bool = False) -> Transcript:
        """Returns the whole conversation.

        Args:
            compacted: Returns the one that the model will be sent next instead.
        """
        state = await self._state()
        return state.compacted if compacted else state.transcript

    async def pending(self) -> tuple[ToolCall, ...]:
        """The calls that wait for a decision."""
        return tuple(each.call for each in awaiting_decision((await self.transcript()).messages))

    async def total_cost(self) -> Cost | None:
        """The cost of all its runs, with their sub-agents. `None` if a price is unknown."""
        state = await self._state()
        if state.unpriced:
            await load_prices()
        return state.total_cost(price_bill)

    async def fork(self, id: str, at: int | None = None) -> "Session":
        """Starts a new session with a copy of this conversation, and with no cost so far.

        Args:
            id: The new session's id, which must not be in use.
            at: How many messages to copy, as in `transcript[:at]`. By default, all.
        """
        state, compactions = RunState([], is_log=True), []
        async for event in self._events(await self.store.read(self.id)):
            if type(event) is StepEnd and event.compacted:
                compactions.append((len(state.earlier or ()), event.compacted))
            elif type(event) is LoopEnd:  # a rewind, after which the model is sent the whole history again
                compactions.clear()
            state.feed(event)
        if not (messages := state.transcript.messages[:at]):
            raise MisuseError(f"The session {self.id!r} has no messages to copy.")
        # A summary that covers only copied messages is kept, so that the fork does not pay for it again.
        usable = [(covered, summary) for covered, summary in compactions if covered <= len(messages)]
        covered, summary = usable[-1] if usable else (0, None)
        events: list[Event] = [*map(UserInput, messages[:covered])]
        if summary:
            end = StepEnd(
                "completed", Message("assistant"), purpose="compaction", sent=False, compacted=summary
            )
            events += [StepStart(purpose="compaction"), end]
        fork = Session(self.store, id)
        async with fork._held() as (existing, journal):
            if existing.earlier:
                raise MisuseError(f"A session with the id {id!r} exists already.")
            for event in [*events, *map(UserInput, messages[covered:])]:
                journal.note(event)
            await journal.commit()
        return fork

    async def rewind(self, at: int) -> None:
        """Goes back to an earlier point. What came after stays in the log, and still counts in the cost.

        Args:
            at: How many messages to keep, as in `transcript[:at]`.

        Example:
            ```python
            from rxllm import MemoryStore, Session, pipelines, sources

            session = Session(MemoryStore(), "chat-7")
            await pipelines.loop(sources.fake("At six."), "When is high tide?", session=session)
            await session.rewind(1)
            assert len(await session.transcript()) == 1
            ```
        """
        async with self._held() as (state, journal):
            journal.note(LoopEnd(REWOUND, transcript=state.transcript[:at]))
            await journal.commit()

    async def delete(self) -> None:
        """Removes it from the store. Raises `SessionBusyError` while a loop is writing to it."""
        await self.store.delete(self.id)

    @asynccontextmanager
    async def _held(self) -> AsyncIterator[tuple[RunState, Journal]]:
        """Makes the caller the one writer, and gives what has been saved so far."""
        writer = await self.store.hold(self.id)
        try:
            writes = await self.store.read(self.id)
            header = [] if writes else [dumps(_Header(FORMAT, VERSION)) + b"\n"]
            journal = Journal(lambda data: writer.write(header.pop() + data if header else data))
            try:
                yield await self._folded(writes), journal
            finally:
                with suppress(StreamError):  # what a run that was cut short had not yet saved
                    await journal.commit()
        finally:
            with suppress(StreamError):  # a hold that cannot be released lapses
                await writer.close(finished=True)

    async def _state(self) -> RunState:
        return await self._folded(await self.store.read(self.id))

    async def _folded(self, writes: list[bytes]) -> RunState:
        state = RunState([], is_log=True)
        async for event in self._events(writes):
            state.feed(event)
        state.close_turn()
        return state

    async def _events(self, writes: Iterable[bytes]) -> AsyncIterator[Event]:
        lines = (line for write in writes for line in write.splitlines())
        try:
            if first := next(lines, None):
                header = msgspec.json.decode(first, type=_Header)
                if (header.format, header.version) != (FORMAT, VERSION):
                    raise ValueError(
                        f"it is {header.format} {header.version}, and this rxllm reads {FORMAT} {VERSION}"
                    )
            for count, line in enumerate(lines, 1):
                yield event_from_json(line)
                if count % 1000 == 0:  # a long log must not stall the event loop
                    await asyncio.sleep(0)
        except (ValueError, msgspec.DecodeError) as error:
            raise MisuseError(f"Cannot open the session {self.id!r}: {error}") from None
