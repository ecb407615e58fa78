"""Saves each step to the session, before anybody downstream learns that it has ended."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace
from reactivex import Observable

from rxllm.catalog.pricing import cost_of
from rxllm.protocol.errors import StreamError
from rxllm.protocol.events import Event, StepEnd, StepStart
from rxllm.protocol.tokens import billed_usage
from rxllm.runtime.journal import Journal
from rxllm.runtime.loops import call_on
from rxllm.runtime.prices import load_prices
from rxllm.runtime.stage import Stage
from rxllm.runtime.stream import Stream


def saving_steps(source: Observable[Event], journal: Journal | None) -> Observable[Event]:
    return Stream(partial(_Saving, journal), source) if journal else source


class _Saving(Stage[Event, Event]):
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._start = StepStart()
        self._backlog: deque[Callable[[], None]] | None = None  # not None during a write

    def start(self) -> None:
        self.on_close(partial(self.flow.release, self))
        self.connect()

    def on_next(self, event: Event) -> None:
        if self._backlog is not None:
            self._backlog.append(partial(self.on_next, event))
        elif type(event) is StepEnd:
            self._backlog = deque([lambda: self.emit(event)])
            self.flow.hold(self)
            call_on(self.flow.loop, lambda: self.flow.spawn(self._save(event)))
        else:
            self._start = event if type(event) is StepStart else self._start
            self.emit(event)

    def on_completed(self) -> None:
        if self._backlog is None:
            self.complete()
        else:
            self._backlog.append(self.on_completed)

    def on_error(self, error: Exception) -> None:
        if self._backlog is None:
            self.fail(error)
        else:
            self._backlog.append(partial(self.on_error, error))

    async def _save(self, end: StepEnd) -> None:
        try:
            await self._note(end)
            with suppress(StreamError):  # the loop reports it, and no tool starts after it
                await self._journal.commit()
        except Exception as error:
            return self.fail(error)
        backlog, self._backlog = self._backlog or (), None
        self.flow.release(self)
        for action in backlog:
            self.guarded(action)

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
