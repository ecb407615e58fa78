"""One step: it opens a reply, has its body pushed through `decode`, and closes it."""

import asyncio
from collections.abc import Callable, Mapping
from contextvars import copy_context
from functools import partial
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from rxllm.operators.decoding import decode
from rxllm.protocol.errors import StreamError
from rxllm.protocol.events import Event, StepEnd, StepStart
from rxllm.protocol.limits import Limits
from rxllm.protocol.transport import PushingReply
from rxllm.runtime.flow import INTERRUPTED, Flow
from rxllm.runtime.prices import PriceLoading, go_ahead_of_prices, load_prices
from rxllm.runtime.stage import Producer, Stage
from rxllm.runtime.stream import Stream
from rxllm.transport.bodies import error_body
from rxllm.wires.errors import http_error, request_id


class Opening(NamedTuple):
    wire: str
    start: StepStart
    tool_names: Mapping[str, str] = {}  # from the name that was sent to the one that was declared


class Call(Protocol):
    """Where a step's reply comes from: an attempt at a request, or a recording."""

    writes_files: bool

    async def begin(self, flow: Flow) -> Opening:
        """What is known before the request goes out."""

    async def send(self) -> PushingReply:
        """Not called if the step is stopped first."""

    def amend(self, end: StepEnd) -> StepEnd:
        """Adds what the bytes of the reply cannot say."""

    async def close(self, outcome: StepEnd | None) -> None:
        """Called after `send`, even if that failed."""


class Step(Producer[Event]):
    """The events of one `Call`."""

    __slots__ = ("_body", "_holds", "_in_context", "_will_end_itself")

    passes_deltas = True

    def __init__(self, call: Call, limits: Limits, include_raw: bool) -> None:
        self._call, self._limits, self._include_raw = call, limits, include_raw
        self._body: Stage[bytes, bytes] = Stage()
        self._reply: PushingReply | None = None
        self._outcome: StepEnd | None = None
        self._will_end_itself = False
        self._price_loadings: list[PriceLoading] = []
        self._held_end: StepEnd | None = None

    def stopped(self) -> None:
        """`decode` acts on a stop."""

    def cancel(self) -> None:
        # If a chunk ended the step, the task ends by itself, and cancelling it would cost the connection.
        if not self._will_end_itself and self.task is not asyncio.current_task():
            super().cancel()

    def on_next(self, event: Event) -> None:
        if self._price_loadings and type(event) is StepEnd:
            self._held_end = event
        else:
            self.emit(event)

    def on_completed(self) -> None:
        # Whoever sees the stream complete may read its files at once, so the task completes it, after them.
        if self.task and (self._held_end or self._call.writes_files):
            self.cancel()
        else:
            self.complete()

    async def produce(self) -> None:
        flow = self.branch()
        opening = await self._call.begin(flow)
        start = opening.start
        # A socket's callback runs in the context of whoever opened the connection, not of this subscriber.
        self._in_context = copy_context().run
        self._in_context(self._connect_decoder, opening, flow)
        # The price list takes a while to load, once. Only `step.end` needs it, so only that waits.
        self._price_loadings = go_ahead_of_prices(flow)
        try:
            await flow.ready()  # an operator that has yet to see step.start may refuse the step
            if flow.downstream.gates and not start.cached:
                await self._pass_gates(start, flow)
            if (stop := flow.stop) and not self.closed:
                flow.request_stop(stop._replace(gentle=False))  # a gentle stop forbids a new request too
                self._in_context(self._body.complete)
            if not self.closed and not self._body.closed:
                await self._exchange(flow)
        finally:
            self._start_loading_prices()
            if self._held_end and not self.closed:
                await self._emit_once_priced(self._held_end)

    def _connect_decoder(self, opening: Opening, flow: Flow) -> None:
        (wire, start, names), raw, body = opening, self._include_raw, self._body
        decoder = decode(
            wire, include_raw=raw, limits=self._limits, start=start, amend=self._amend, tools=names
        )
        self.source = decoder(Stream(lambda: body))
        self.connect(flow)
        self.source = None  # it is no longer needed, and holds a dozen objects

    async def _pass_gates(self, start: StepStart, flow: Flow) -> None:
        flow.hold(self)  # so that the wait does not count toward the model's time-outs
        try:
            for gate in flow.downstream.gates:
                if not flow.stop and not self.closed:
                    self.on_close(partial(self._report_outcome, await gate(start, flow)))
        finally:
            flow.release(self)

    def _report_outcome(self, report: Callable[[StepEnd | None], None]) -> None:
        report(self._outcome)

    async def _exchange(self, flow: Flow) -> None:
        body, self._holds = self._body, flow.holds
        try:
            reply = self._reply = await self._call.send()
            self._start_loading_prices()
            if not 200 <= reply.status < 300:
                text = await error_body(reply.push, self._limits.error_body_bytes)
                raise StreamError(http_error(reply.status, reply.headers, text))
            while not body.closed:
                await flow.ready()
                if await reply.push(self._receive):
                    self._in_context(body.complete)
        except Exception as error:
            if self.closed:
                raise
            self._in_context(body.fail, error)
        except asyncio.CancelledError:
            flow.request_stop(INTERRUPTED)  # if it is the event loop that shuts down, the step still ends
            self._in_context(body.complete)
            raise
        finally:
            await self._call.close(self._outcome)

    def _receive(self, chunk: bytes) -> bool:
        body, in_context = self._body, self._in_context
        self._will_end_itself = True
        in_context(body.emit, chunk)
        if body.closed:
            return False
        self._will_end_itself = False
        return not self._holds

    def _start_loading_prices(self) -> None:
        for loading in self._price_loadings:
            loading.start()

    async def _emit_once_priced(self, end: StepEnd) -> None:
        try:
            await load_prices()
        finally:
            self._in_context(self.emit, end)

    def _amend(self, end: StepEnd) -> StepEnd:
        if (error := end.error) and (reply := self._reply):
            known_id = error.request_id or request_id(reply.headers)
            end = replace(end, error=replace(error, status=reply.status, request_id=known_id))
        self._outcome = self._call.amend(end)
        return self._outcome
