"""Saves each step to the session, before anybody downstream learns that it has ended."""

from contextlib import suppress
from functools import partial

from msgspec.structs import replace
from reactivex import Observable

from rxllm.catalog.pricing import cost_of
from rxllm.operators.backlog import Backlog
from rxllm.protocol.errors import StreamError
from rxllm.protocol.events import Event, StepEnd, StepStart
from rxllm.protocol.tokens import billed_usage
from rxllm.runtime.journal import Journal
from rxllm.runtime.loops import call_on
from rxllm.runtime.prices import load_prices
from rxllm.runtime.stream import Stream


def saving_steps(source: Observable[Event], journal: Journal | None) -> Observable[Event]:
    return Stream(partial(_Saving, journal), source) if journal else source


class _Saving(Backlog[Event]):
    """Holds each `step.end`, and all that follows it, until the step has been written."""

    def __init__(self, journal: Journal) -> None:
        super().__init__()
        self._journal = journal
        self._start = StepStart()
        self._is_writing = False

    def on_next(self, event: Event) -> None:
        if self.queue or type(event) is StepStart or type(event) is StepEnd:
            self.queue.append(event)
            self.drain()
        else:
            self.emit(event)

    def advance(self) -> None:
        while self.queue and not self._is_writing:
            event = self.queue[0]
            if type(event) is StepEnd:
                return self._write(event)
            if type(event) is StepStart:
                self._start = event
            self.emit(self.queue.popleft())

    def _write(self, end: StepEnd) -> None:
        self._is_writing = True
        self.flow.hold(self)
        call_on(self.flow.loop, lambda: self.flow.spawn(self._save(end)))

    async def _save(self, end: StepEnd) -> None:
        try:
            await self._note(end)
            with suppress(StreamError):  # the loop reports it, and no tool starts after it
                await self._journal.commit()
        except Exception as error:
            return self.fail(error)
        self.guarded(self._resume)

    def _resume(self) -> None:
        self.emit(self.queue.popleft())
        self._is_writing = False
        self.drain()

    async def _note(self, end: StepEnd) -> None:
        # The log keeps the usage and the price, since the input is left out and prices change.
        usage = billed_usage(self._start, end)
        cost = end.cost
        if usage and not cost:
            if not self._start.rates:
                await load_prices()
            cost = cost_of(usage, self._start, None, end.message.response_model)
        self._journal.note(self._start)
        self._journal.note(replace(end, usage=usage, cost=cost))
