"""What a run writes to its session: the events from which `RunState` can be folded again."""

import asyncio
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from rxllm.protocol.errors import ErrorInfo, StreamError
from rxllm.protocol.events import Event, StepStart, ToolEvent
from rxllm.protocol.json import dumps
from rxllm.runtime.loops import resolve


class Journal:
    """`note` only collects. What it has collected is durable once `commit` returns."""

    def __init__(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        self._write = write
        self._lines: list[bytes] = []
        self._waiting: list[asyncio.Future[None]] = []  # the commits that the next write will serve
        self._writer: asyncio.Task[None] | None = None
        self._failure: ErrorInfo | None = None

    def note(self, event: Event) -> None:
        self._lines.append(dumps(_without_input(event)))

    async def commit(self) -> None:
        """After one failed write it always raises, so that the log never has a gap."""
        is_writing = self._writer is not None and not self._writer.done()
        if is_writing or self._lines:
            written: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self._waiting.append(written)
            if not is_writing:  # in a task, so that a caller that is cancelled leaves the write running
                self._writer = asyncio.create_task(self._write_while_waited_for())
            await written
        if self._failure:
            raise StreamError(self._failure)

    async def _write_while_waited_for(self) -> None:
        while self._waiting:
            waiting, lines, self._waiting, self._lines = self._waiting, self._lines, [], []
            try:
                if lines and not self._failure:
                    await self._write(b"\n".join(lines) + b"\n")
            except (Exception, asyncio.CancelledError) as error:  # cancelled if the event loop shuts down
                cause = error.error if isinstance(error, StreamError) else ErrorInfo("network", repr(error))
                self._failure = replace(cause, message=f"The session could not be saved: {cause.message}")
            for written in waiting:
                resolve(written)


class SubAgentJournal(Journal):
    """Writes a sub-agent's events into its parent's journal."""

    def __init__(self, parent: Journal, call_id: str) -> None:
        self._parent, self._call_id = parent, call_id

    def note(self, event: Event) -> None:
        self._parent.note(ToolEvent(self._call_id, _without_input(event)))

    async def commit(self) -> None:
        await self._parent.commit()


def _without_input(event: Event) -> Event:
    """A step's input is the history so far, which the log holds already."""
    return replace(event, input=None) if type(event) is StepStart else event
