"""Copies a stream to a client or a store at its pace. `serve` and `publish` use it."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from reactivex import Observable

from rxllm.protocol.errors import ErrorInfo, ErrorKind, MisuseError, StreamError
from rxllm.protocol.events import Event, StepEnd
from rxllm.protocol.store import SessionBusyError
from rxllm.runtime.flow import Flow, Stop
from rxllm.runtime.log import logger
from rxllm.runtime.pull import Inbox
from rxllm.web.notes import Data, Note
from rxllm.web.privacy import neutral

if TYPE_CHECKING:
    from rxllm.web.outgoing import Outgoing

Batches = AsyncGenerator[Sequence[Event | Note], None]


async def batches_of(source: Observable[Event | Data], inbox: Inbox[Any] | None = None) -> Batches:
    """Yields the events that have arrived since the last batch. A slow reader pauses the source.

    Leaving early asks the source to stop, so that costs, budgets and listeners still get their `step.end`.
    """
    inbox = inbox or Inbox(Flow.of(loop=asyncio.get_running_loop()))
    items = inbox.items
    inbox.start(source)
    try:
        while await inbox.has_more():
            yield [items.popleft() for _ in range(len(items))]
    finally:
        await inbox.close(Stop("disconnected"))


class Relay:
    """Encodes batches. Whatever goes wrong upstream is logged, and becomes the stream's ending."""

    outcome: StepEnd

    def __init__(self, batches: Batches, outgoing: "Outgoing") -> None:
        self._batches, self.outgoing = batches, outgoing
        self.failure: ErrorInfo | None = None
        self.caught_up = False  # a store had nothing more to give

    async def payloads(self) -> AsyncGenerator[list[bytes], None]:
        outgoing = self.outgoing
        try:
            async with aclosing(self._batches) as batches:
                async for events in batches:
                    self.caught_up = not events
                    for event in events:
                        outgoing.feed(event)
                        if outgoing.encoder.gave_up:
                            return
                    yield outgoing.take()
        except StreamError as error:
            self.failure = error.error
        except SessionBusyError as error:
            self.failure = ErrorInfo("rate-limit", str(error), retryable=True)
        except Exception as error:
            logger.exception("A stream raised, and ends as failed.")
            # Such as a kind of file that the model cannot be sent, which the client should not try again.
            kind: ErrorKind = "invalid-request" if isinstance(error, MisuseError) else "provider-error"
            self.failure = ErrorInfo(kind, f"{type(error).__name__}: {error}")

    def ending(self) -> list[bytes]:
        """The last payloads."""
        self.outcome = self.outgoing.end(self.failure)
        # Clients are not told the details, so this may be the only place where they appear.
        if (error := self.outcome.error) and error != neutral(error):
            logger.warning("A stream failed: %r", error)
        return self.outgoing.take()
